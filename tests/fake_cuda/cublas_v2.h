/* A stand-in for cuBLAS and for the loader that finds it, written from its documentation: matrices are stored
 * by columns, and a product runs in its stream's turn. FAKE_CUDA picks a fault: no-cublas, bad-products. */
#pragma once

#include <cuda_runtime.h>
#include <dlfcn.h>

#define CUBLAS_VER_MAJOR 13

enum cublasStatus_t {
    CUBLAS_STATUS_SUCCESS,
    CUBLAS_STATUS_INVALID_VALUE = 7
};
enum cublasOperation_t {
    CUBLAS_OP_N,
    CUBLAS_OP_T
};
typedef cudaStream_t *cublasHandle_t;

inline cublasStatus_t cublasCreate_v2(cublasHandle_t *handle)
{
    *handle = new cudaStream_t();
    return CUBLAS_STATUS_SUCCESS;
}

inline cublasStatus_t cublasDestroy_v2(cublasHandle_t handle)
{
    delete handle;
    return CUBLAS_STATUS_SUCCESS;
}

inline cublasStatus_t cublasSetStream_v2(cublasHandle_t handle, cudaStream_t stream)
{
    *handle = stream;
    return CUBLAS_STATUS_SUCCESS;
}

inline cublasStatus_t cublasDgemm_v2(cublasHandle_t handle, cublasOperation_t form_a,
                                     cublasOperation_t form_b, int m, int n, int k, const double *alpha,
                                     const double *a, int lda, const double *b, int ldb, const double *beta,
                                     double *c, int ldc)
{
    if (lda < (form_a == CUBLAS_OP_N ? m : k) || ldb < (form_b == CUBLAS_OP_N ? k : n) || ldc < m ||
        *beta != 0)
        return CUBLAS_STATUS_INVALID_VALUE;
    double factor = fault("bad-products", cudaErrorLaunchFailure) ? 1.001 * *alpha : *alpha;
    (*handle)->emplace_back([=] {
        for (long column = 0; column < n; column++) {
            for (long row = 0; row < m; row++) {
                double sum = 0;
                for (long i = 0; i < k; i++)
                    sum += a[form_a == CUBLAS_OP_N ? i * lda + row : row * lda + i] *
                           b[form_b == CUBLAS_OP_N ? column * ldb + i : i * ldb + column];
                c[column * ldc + row] = factor * sum;
            }
        }
    });
    return CUBLAS_STATUS_SUCCESS;
}

inline void *fake_dlopen(const char *name, int)
{
    static int library;
    return strcmp(name, "libcublas.so.13") != 0 || fault("no-cublas", cudaErrorNoDevice) ? nullptr : &library;
}

inline void *fake_dlsym(void *, const char *name)
{
    return strcmp(name, "cublasCreate_v2") == 0      ? (void *)cublasCreate_v2
           : strcmp(name, "cublasDestroy_v2") == 0   ? (void *)cublasDestroy_v2
           : strcmp(name, "cublasSetStream_v2") == 0 ? (void *)cublasSetStream_v2
           : strcmp(name, "cublasDgemm_v2") == 0     ? (void *)cublasDgemm_v2
                                                     : nullptr;
}

#define dlopen fake_dlopen
#define dlsym fake_dlsym
