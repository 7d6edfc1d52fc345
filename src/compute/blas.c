#include "compute/blas.h"

#include "base/library.h"

#include <pthread.h>
#include <sched.h>

enum {
    OPENBLAS_BYTES = 136 << 20 /* the buffer that it maps for each caller, which is more than the library */
};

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

/* Any product makes it take its buffer now, while there is room. */
static bool take_buffer(void)
{
    if (!library_can_have(OPENBLAS_BYTES))
        return false;
    const int one = 1;
    double value = 1, square = 0;
    blas.dsyrk("U", "N", &one, &one, &value, &value, &one, &value, &square, &one, 1, 1);
    return true;
}

const Blas *blas_load(Error *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    static _Thread_local bool has_buffer;
    if (has_buffer)
        return &blas;
    bool room = library_can_have(OPENBLAS_BYTES);
    if (room)
        pthread_once(&once, load_on_one_processor);
    if (room && !blas.library)
        error_set(error, ERROR_FAILED,
                  "OpenBLAS is not installed; on Debian and Ubuntu it is the package libopenblas0");
    else if (!room || !(has_buffer = take_buffer()))
        error_set_memory(error);
    return has_buffer ? &blas : NULL;
}
