#include "compute/spectrum.h"

#include "compute/blas.h"

#include <math.h>
#include <stdlib.h>

enum {
    WORK_PER_ROW = 40
};

bool spectrum_of_matrix(double *gram, size_t n, double *values, Error *error)
{
    const Blas *blas = blas_load(error);
    if (!blas)
        return false;
    double *ascending = malloc((1 + WORK_PER_ROW) * n * sizeof *ascending);
    if (!ascending)
        return fail_memory(error);
    int size = (int)n, work_size = WORK_PER_ROW * size, info;
    blas->dsyev("N", "U", &size, gram, &size, ascending, ascending + n, &work_size, &info, 1, 1);
    for (size_t i = 0; i < n; i++)
        values[i] = sqrt(fmax(ascending[n - 1 - i], 0));
    free(ascending);
    return info == 0 || fail(error, "the singular values did not converge");
}

/* Moves each component's size into the left factor, so that a small row of R is not taken for rounding. */
static void balance(double *left, double *right, size_t n, double *sizes)
{
    for (size_t i = 0; i < n; i++)
        sizes[i] = sqrt(right[i * n + i]);
    for (size_t i = 0; i < n; i++) {
        for (size_t j = 0; j < n; j++) {
            double size = sizes[i] * sizes[j];
            left[i * n + j] *= size;
            right[i * n + j] = size > 0 ? right[i * n + j] / size : 0;
        }
    }
}

/* With RR' = PU'UP', by a Cholesky factorisation whose pivots let it stop at R's true rank, the product has
 * the singular values of LPU'. */
static void reduce(const Blas *blas, double *left, double *right, size_t n, double *gram, int *pivots)
{
    const int size = (int)n, type = 2;
    const double tolerance = -1; /* LAPACK's own */
    int rank = 0, info;
    balance(left, right, n, gram);
    blas->dpstrf("U", &size, right, &size, pivots, &rank, &tolerance, gram, &info, 1);
    for (size_t column = 0; column < n; column++) {
        for (size_t row = 0; row < n; row++) {
            gram[column * n + row] =
                rank ? left[(size_t)(pivots[column] - 1) * n + (size_t)(pivots[row] - 1)] : 0;
            if (row >= (size_t)rank)
                right[column * n + row] = 0;
        }
    }
    blas->dsygst(&type, "U", &size, gram, &size, right, &size, &info, 1);
}

bool spectrum_of_product(double *left, double *right, size_t n, double *values, Error *error)
{
    const Blas *blas = blas_load(error);
    if (!blas)
        return false;
    double *gram = malloc((n + 2) * n * sizeof *gram);
    int *pivots = malloc(n * sizeof *pivots);
    bool ok = (gram && pivots) || fail_memory(error);
    if (ok)
        reduce(blas, left, right, n, gram, pivots);
    ok = ok && spectrum_of_matrix(gram, n, values, error);
    free(gram);
    free(pivots);
    return ok;
}
