/* A stand-in for cuBLAS, written from its documentation: matrices are stored
 * by columns, and a product runs in its stream's turn. FAKE_CUDA picks a fault: no-cublas, bad-products. */
#pragma once

#include <cuda_runtime.h>

#define CUBLAS_VER_MAJOR 13

enum cublasStatus_t {
    CUBLAS_STATUS_SUCCESS,
    CUBLAS_STATUS_ALLOC_FAILED = 3,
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

template <typename Real>
cublasStatus_t fake_gemm(cublasHandle_t handle, cublasOperation_t form_a, cublasOperation_t form_b, int m,
                         int n, int k, const Real *alpha, const Real *a, int lda, const Real *b, int ldb,
                         const Real *beta, Real *c, int ldc)
{
    if (lda < (form_a == CUBLAS_OP_N ? m : k) || ldb < (form_b == CUBLAS_OP_N ? k : n) || ldc < m)
        return CUBLAS_STATUS_INVALID_VALUE;
    Real factor = fault("bad-products", cudaErrorLaunchFailure) ? (Real)1.001 * *alpha : *alpha, kept = *beta;
    (*handle)->emplace_back([=] {
        for (long column = 0; column < n; column++) {
            for (long row = 0; row < m; row++) {
                Real sum = 0;
                for (long i = 0; i < k; i++)
                    sum += a[form_a == CUBLAS_OP_N ? i * lda + row : row * lda + i] *
                           b[form_b == CUBLAS_OP_N ? column * ldb + i : i * ldb + column];
                c[column * ldc + row] = factor * sum + (kept != 0 ? kept * c[column * ldc + row] : 0);
            }
        }
    });
    return CUBLAS_STATUS_SUCCESS;
}

inline auto &cublasSgemm_v2 = fake_gemm<float>;
inline auto &cublasDgemm_v2 = fake_gemm<double>;
