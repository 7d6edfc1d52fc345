#include "compute/blas.h"

#include "base/library.h"

#include <pthread.h>
#include <sched.h>

/* A library is loaded once for the process, so this is too. */
static Blas blas;

static void open_library(void)
{
    static const char *const names[] = {"libopenblas.so.0", "liblapack.so.3"};
    for (size_t i = 0; !blas.library && i < COUNT_OF(names); i++) {
        void *library = library_open(names[i]);
        if (library && library_find(library, "sgemm_", &blas.sgemm) &&
            library_find(library, "dgemm_", &blas.dgemm) && library_find(library, "dsyrk_", &blas.dsyrk) &&
            library_find(library, "dpstrf_", &blas.dpstrf) &&
            library_find(library, "dsygst_", &blas.dsygst) && library_find(library, "dsyev_", &blas.dsyev) &&
            library_find(library, "dsyevd_", &blas.dsyevd) && library_find(library, "dtrmm_", &blas.dtrmm) &&
            library_find(library, "dtrsm_", &blas.dtrsm))
            blas.library = names[i];
    }
}

/* As it loads, OpenBLAS starts a spinning thread for each processor that the caller may use. The workers
 * fill those already, so it is shown only one. */
static void load_on_one_processor(void)
{
    cpu_set_t all, one;
    CPU_ZERO(&one);
    CPU_SET((size_t)sched_getcpu(), &one);
    bool narrowed =
        sched_getaffinity(0, sizeof all, &all) == 0 && sched_setaffinity(0, sizeof one, &one) == 0;
    open_library();
    if (narrowed)
        sched_setaffinity(0, sizeof all, &all);
}

const Blas *blas_load(Error *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_on_one_processor);
    if (blas.library)
        return &blas;
    error_set(error, ERROR_FAILED,
              "OpenBLAS is not installed; on Debian and Ubuntu it is the package libopenblas0");
    return NULL;
}
