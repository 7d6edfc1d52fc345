#include "compute/spectrum.h"

#include "base/arena.h"
#include "compute/blas.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define NO_CONVERGENCE "the singular values did not converge"

/* Of a sum of squares: what rounding alone can make. */
#define NEGLIGIBLE 1e-14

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
    return info == 0 || fail(error, NO_CONVERGENCE);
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
static int reduce(const Blas *blas, double *left, double *right, size_t n, double *gram, int *pivots,
                  double *sizes)
{
    const int size = (int)n, type = 2;
    const double tolerance = -1; /* LAPACK's own */
    int rank = 0, info;
    balance(left, right, n, sizes);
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
    return rank;
}

/* What reduce() leaves, besides U. */
typedef struct {
    const Blas *blas;
    size_t n;
    int rank, *pivots;
    double *gram, *sizes;
    Arena arena;
} Reduction;

static bool reduce_product(Reduction *reduction, double *left, double *right, size_t n, Error *error)
{
    *reduction = (Reduction){.blas = blas_load(error), .n = n};
    if (!reduction->blas)
        return false;
    reduction->gram = arena_try_alloc(&reduction->arena, (n + 2) * n, sizeof(double));
    reduction->sizes = arena_try_alloc(&reduction->arena, n, sizeof(double));
    reduction->pivots = arena_try_alloc(&reduction->arena, n, sizeof(int));
    if (!reduction->gram || !reduction->sizes || !reduction->pivots)
        return fail_memory(error);
    reduction->rank =
        reduce(reduction->blas, left, right, n, reduction->gram, reduction->pivots, reduction->sizes);
    return true;
}

bool spectrum_of_product(double *left, double *right, size_t n, double *values, Error *error)
{
    Reduction reduction;
    bool ok = reduce_product(&reduction, left, right, n, error) &&
              spectrum_of_matrix(reduction.gram, n, values, error);
    arena_free(&reduction.arena);
    return ok;
}

/* Leaves the eigenvectors in the columns of the Gram matrix, smallest first. */
static bool find_vectors(Reduction *reduction, double *ascending, Error *error)
{
    const int size = (int)reduction->n, rank = reduction->rank;
    const int work_size = 1 + 6 * rank + 2 * rank * rank, integer_size = 3 + 5 * rank;
    double *work = malloc((size_t)work_size * sizeof *work);
    int *integers = malloc((size_t)integer_size * sizeof *integers), info = 0;
    bool ok = (work && integers) || fail_memory(error);
    if (ok)
        reduction->blas->dsyevd("V", "U", &rank, reduction->gram, &size, ascending, work, &work_size,
                                integers, &integer_size, &info, 1, 1);
    free(work);
    free(integers);
    return ok && (info == 0 || fail(error, NO_CONVERGENCE));
}

/* Undoes the order of the values, the pivots and the balance. */
static void restore(const Reduction *reduction, const double *mixes, bool of_left, size_t count, double *out)
{
    size_t n = reduction->n;
    memset(out, 0, n * n * sizeof *out);
    for (size_t i = 0; i < count; i++) {
        const double *mix = mixes + ((size_t)reduction->rank - 1 - i) * n;
        for (size_t k = 0; k < (of_left ? n : (size_t)reduction->rank); k++) {
            size_t place = (size_t)reduction->pivots[k] - 1;
            out[i * n + place] =
                of_left ? mix[k] * reduction->sizes[place] : mix[k] / reduction->sizes[place];
        }
    }
}

/* R = PU'Q' is a QR factorisation. For an eigenvector v, the left vector is LPU'v, and the right one Qv. */
bool spectrum_with_vectors(double *left, double *right, size_t n, double *values, Error *error)
{
    double scale = 0;
    for (size_t i = 0; i < n; i++)
        scale += left[i * n + i] * right[i * n + i];
    Reduction reduction;
    bool ok = reduce_product(&reduction, left, right, n, error);
    double *ascending = ok ? arena_try_alloc(&reduction.arena, n * (n + 1), sizeof(double)) : NULL;
    ok = ok && (ascending || fail_memory(error)) && find_vectors(&reduction, ascending, error);
    if (ok) {
        const int size = (int)n, rank = reduction.rank;
        double *solved = memcpy(ascending + n, reduction.gram, n * n * sizeof(double));
        size_t count = 0;
        memset(values, 0, n * sizeof *values);
        for (; count < (size_t)rank && ascending[(size_t)rank - 1 - count] > NEGLIGIBLE * scale; count++)
            values[count] = sqrt(ascending[(size_t)rank - 1 - count]);
        for (size_t column = 0; column < (size_t)rank; column++)
            memset(reduction.gram + column * n + rank, 0, (n - (size_t)rank) * sizeof(double));
        reduction.blas->dtrmm("L", "U", "T", "N", &size, &rank, &(double){1}, right, &size, reduction.gram,
                              &size, 1, 1, 1, 1);
        reduction.blas->dtrsm("L", "U", "N", "N", &rank, &rank, &(double){1}, right, &size, solved, &size, 1,
                              1, 1, 1);
        restore(&reduction, reduction.gram, true, count, left);
        restore(&reduction, solved, false, count, right);
    }
    arena_free(&reduction.arena);
    return ok;
}

bool spectrum_basis(double *gram, size_t n, double *mixes, size_t *rank, Error *error)
{
    const Blas *blas = blas_load(error);
    if (!blas)
        return false;
    int *pivots = malloc(n * sizeof *pivots), size = (int)n, found = 0, info;
    double *inverse = calloc((n + 2) * n, sizeof *inverse), largest = 0;
    bool ok = (pivots && inverse) || fail_memory(error);
    for (size_t i = 0; i < n; i++)
        largest = fmax(largest, gram[i * n + i]);
    if (ok)
        blas->dpstrf("U", &size, gram, &size, pivots, &found, &(double){10 * NEGLIGIBLE * largest},
                     inverse + n * n, &info, 1);
    *rank = (size_t)found;
    for (size_t i = 0; ok && i < *rank; i++)
        inverse[i * n + i] = 1;
    if (ok)
        blas->dtrsm("L", "U", "N", "N", &found, &found, &(double){1}, gram, &size, inverse, &size, 1, 1, 1,
                    1);
    for (size_t i = 0; ok && i < *rank; i++)
        for (size_t k = 0; k < n; k++)
            mixes[i * n + (size_t)pivots[k] - 1] = inverse[i * n + k];
    free(pivots);
    free(inverse);
    return ok;
}
