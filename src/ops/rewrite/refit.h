/* The best approximation of a low rank. */
#pragma once

#include "compute/algebra.h"
#include "ops/rewrite/ranks.h"

/* The factors are F64, and each has the square roots of the singular values. Without a criterion the rank is
 * `most`, if need be with components of zeros. */
typedef struct {
    Pair factors;
    double squares, lost; /* sums of squares: of what was approximated, and of what the factors lack of it */
} Fit;

/* From a QR factorisation and a decomposition as large as the product's rank. The pair is F64. */
Fit refit_product(Algebra *algebra, Pair pair, size_t most, Keep keep);

/* By a randomised subspace iteration. The matrix is F32, and `squares` its own. */
Fit refit_matrix(Algebra *algebra, Matrix matrix, double squares, size_t most, Keep keep, uint64_t key);

/* Whether that would decompose the whole matrix instead. */
bool refit_is_exact(size_t side, size_t most, Keep keep);

/* Of two products in F64: the sum of their elements' products; and that of their differences' squares, given
 * the first one's. */
double refit_inner_product(Algebra *algebra, Pair a, Pair b);
double refit_distance(Algebra *algebra, Pair a, double squares, Pair b);
