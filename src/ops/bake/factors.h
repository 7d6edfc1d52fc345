/* A module's tensors as matrices, and the products that Δ is made of. */
#pragma once

#include "compute/algebra.h"
#include "graph/leaves.h"
#include "lora/module.h"

/* Fills a matrix with a node's values from `first` on: one of the same dtype, or any, times a weight. */
void matrix_read_stored(Algebra *algebra, Matrix into, const Node *node, uint64_t first);
void matrix_read(Algebra *algebra, Matrix into, const Node *node, uint64_t first, double weight);

/* In F64, with all but the first axis as its columns. */
Matrix factors_read_whole(Algebra *algebra, const Tensor *tensor);

/* Some rows of a term, times a weight. */
typedef struct {
    uint64_t first, count;
    Dtype dtype; /* F32 or F64 */
    double weight;
} Slice;

/* As a product, with any Tucker core folded in. A whole matrix is paired with an identity. */
Pair factors_read_slice(Algebra *algebra, const LoraTerm *term, Slice slice);
Pair factors_read(Algebra *algebra, const LoraTerm *term); /* all of it, in F64 */

/* All of a module's terms as one product, times a weight, in F32 or F64. */
Pair factors_read_module(Algebra *algebra, const LoraModule *module, Dtype dtype, double weight);

/* A matrix as the product of itself and the smaller identity. */
Pair factors_of_matrix(Algebra *algebra, Matrix matrix);

/* These work in F64. The element-wise product of two products is itself a product, whose rank is that of
 * theirs multiplied. */
Pair factors_of_hadamard(Algebra *algebra, const Pair pairs[2]);
Matrix factors_kronecker(Algebra *algebra, Matrix a, Matrix b);

/* Forms its rows from `first` on in the first of two matrices, as fetched, and returns their sum of squares.
 */
double factors_form_hadamard(Algebra *algebra, const Pair pairs[2], size_t first, const Matrix halves[2]);
