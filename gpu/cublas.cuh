/* cuBLAS, loaded on first need: that takes up to a second, and most jobs multiply no matrices. */
#pragma once

#include <cublas_v2.h>
#include <dlfcn.h>

#define TEXT_OF(value) #value
#define NAME_OF(macro) TEXT_OF(macro)
#define CUBLAS_LIBRARY "libcublas.so." NAME_OF(CUBLAS_VER_MAJOR)

struct Cublas {
    decltype(&cublasCreate_v2) create;
    decltype(&cublasDestroy_v2) destroy;
    decltype(&cublasSetStream_v2) set_stream;
    decltype(&cublasDgemm_v2) dgemm;
};

static Cublas cublas_open()
{
    void *library = dlopen(CUBLAS_LIBRARY, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return Cublas{};
    return Cublas{(decltype(Cublas::create))dlsym(library, "cublasCreate_v2"),
                  (decltype(Cublas::destroy))dlsym(library, "cublasDestroy_v2"),
                  (decltype(Cublas::set_stream))dlsym(library, "cublasSetStream_v2"),
                  (decltype(Cublas::dgemm))dlsym(library, "cublasDgemm_v2")};
}

/* Null if it is not installed. */
static const Cublas *cublas_load()
{
    static const Cublas cublas = cublas_open();
    return cublas.create && cublas.destroy && cublas.set_stream && cublas.dgemm ? &cublas : nullptr;
}
