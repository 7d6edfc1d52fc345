/* A stand-in for the dynamic loader, which finds the stand-in libraries. */
#pragma once

#include <cublas_v2.h>
#include <cufft.h>
#include <dlfcn.h>
#include <map>
#include <string>

inline void *fake_dlopen(const char *name, int)
{
    static int library;
    bool found = (strcmp(name, "libcublas.so.13") == 0 && !fault("no-cublas", cudaErrorNoDevice)) ||
                 (strcmp(name, "libcufft.so.12") == 0 && !fault("no-cufft", cudaErrorNoDevice));
    return found ? &library : nullptr;
}

#define SYMBOL(name)                                                                                         \
    {                                                                                                        \
#name, (void *)(name)                                                                                \
    }

inline void *fake_dlsym(void *, const char *name)
{
    std::map<std::string, void *> symbols = {
        SYMBOL(cublasCreate_v2), SYMBOL(cublasDestroy_v2), SYMBOL(cublasSetStream_v2), SYMBOL(cublasSgemm_v2),
        SYMBOL(cublasDgemm_v2),  SYMBOL(cufftPlan1d),      SYMBOL(cufftDestroy),       SYMBOL(cufftSetStream),
        SYMBOL(cufftExecR2C),    SYMBOL(cufftExecC2R)};
    return symbols[name];
}

#define dlopen fake_dlopen
#define dlsym fake_dlsym
