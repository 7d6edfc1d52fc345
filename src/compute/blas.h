/* BLAS and LAPACK, loaded on first need: linking OpenBLAS would double the start-up time of every command. */
#pragma once

#include "base/error.h"

#include <stddef.h>

/* Fortran's interface: matrices by columns, everything by address, and each string's length at the end. */
typedef void Triangular(const char *side, const char *triangle, const char *transpose, const char *diagonal,
                        const int *m, const int *n, const double *alpha, const double *a, const int *lda,
                        double *b, const int *ldb, size_t, size_t, size_t, size_t);

typedef struct {
    const char *library;
    void (*dgemm)(const char *transpose_a, const char *transpose_b, const int *m, const int *n, const int *k,
                  const double *alpha, const double *a, const int *lda, const double *b, const int *ldb,
                  const double *beta, double *c, const int *ldc, size_t, size_t);
    void (*sgemm)(const char *transpose_a, const char *transpose_b, const int *m, const int *n, const int *k,
                  const float *alpha, const float *a, const int *lda, const float *b, const int *ldb,
                  const float *beta, float *c, const int *ldc, size_t, size_t);
    void (*dsyrk)(const char *triangle, const char *transpose, const int *n, const int *k,
                  const double *alpha, const double *a, const int *lda, const double *beta, double *c,
                  const int *ldc, size_t, size_t);
    void (*dpstrf)(const char *triangle, const int *n, double *a, const int *lda, int *pivots, int *rank,
                   const double *tolerance, double *work, int *info, size_t);
    void (*dsygst)(const int *type, const char *triangle, const int *n, double *a, const int *lda,
                   const double *b, const int *ldb, int *info, size_t);
    void (*dsyev)(const char *job, const char *triangle, const int *n, double *a, const int *lda,
                  double *values, double *work, const int *work_size, int *info, size_t, size_t);
    void (*dsyevd)(const char *job, const char *triangle, const int *n, double *a, const int *lda,
                   double *values, double *work, const int *work_size, int *integer_work,
                   const int *integer_work_size, int *info, size_t, size_t);
    Triangular *dtrmm, *dtrsm;
} Blas;

/* Its routines run on the calling thread, and many threads may call them. */
const Blas *blas_load(Error *error);
