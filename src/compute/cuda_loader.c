#include "compute/cuda_loader.h"

#include "base/path.h"
#include "config.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#define MODULE_NAME "sdbench-cuda.so"

const char *cuda_build_description(void)
{
#ifdef CUDA_BUILD
    return CUDA_BUILD;
#else
    return NULL;
#endif
}

static char *beside_executable(void)
{
    char *executable = realpath("/proc/self/exe", NULL);
    char *folder = executable ? path_folder(executable) : NULL;
    char *path = folder ? path_join(folder, MODULE_NAME) : NULL;
    free(executable);
    free(folder);
    return path;
}

/* The current folder is never searched: it may be a folder of downloads. */
char *cuda_module_path(Error *error)
{
    const char *chosen = getenv("SDBENCH_CUDA_MODULE");
    char *path = NULL;
    if (chosen && *chosen) {
        if (!(path = realpath(chosen, NULL)))
            error_set_errno(error, "the CUDA module is missing: %s", chosen);
    } else if (!cuda_build_description()) {
        error_set(error, ERROR_DEVICE, "built without CUDA; install the CUDA toolkit and build again");
    } else if (!(path = beside_executable()) || !path_exists(path)) {
        free(path);
        if (!(path = realpath(MODULE_DIR "/" MODULE_NAME, NULL)))
            error_set(error, ERROR_DEVICE,
                      "the CUDA module is missing: no " MODULE_NAME " beside the program or in %s",
                      MODULE_DIR);
    }
    if (!path)
        error->kind = ERROR_DEVICE;
    return path;
}

const Backend *cuda_load(Error *error)
{
    char *path = cuda_module_path(error);
    if (!path)
        return NULL;
    void *module = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    const Backend *backend = module ? dlsym(module, BACKEND_MODULE_SYMBOL) : NULL;
    if (!backend) {
        error_set(error, ERROR_DEVICE, "the CUDA module cannot be loaded: %s", dlerror());
    } else if (backend->abi != BACKEND_ABI) {
        error_set(error, ERROR_DEVICE,
                  "%s is from another version of sdbench (interface %u, not %d); build again", path,
                  backend->abi, BACKEND_ABI);
        backend = NULL;
    }
    free(path);
    return backend;
}
