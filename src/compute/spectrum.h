/* Singular values from Gram matrices, which are small enough to stay on the CPU. Squaring in double leaves
 * an error of about 1e-8 of the largest value. */
#pragma once

#include "base/error.h"

#include <stddef.h>

/* Of a matrix M, from the finite n x n matrix M'M or MM', which is overwritten. Gives n values, largest
 * first. */
bool spectrum_of_matrix(double *gram, size_t n, double *values, Error *error);

/* The same for the product LR, from L'L and RR'. */
bool spectrum_of_product(double *left, double *right, size_t n, double *values, Error *error);

/* Also finds the singular vectors. Row i of `left` then mixes L's columns into the ith left vector times its
 * value, and row i of `right` mixes R's rows into the ith right vector. What is mere rounding becomes 0. */
bool spectrum_with_vectors(double *left, double *right, size_t n, double *values, Error *error);

/* From M'M, which is overwritten: the first `rank` rows of `mixes` make an orthonormal basis of M's columns.
 */
bool spectrum_basis(double *gram, size_t n, double *mixes, size_t *rank, Error *error);
