/* A module's tensors as matrices, and the products that Δ is made of. */
#pragma once

#include "compute/algebra.h"
#include "model/lora/module.h"

typedef struct {
    Matrix left, right;
} Pair;

/* With all but the first axis as its columns. */
Matrix factors_read_whole(Algebra *algebra, const TensorFile *file, const Tensor *tensor);

/* For a term that is a product, with any Tucker core folded in. */
Pair factors_read(Algebra *algebra, const TensorFile *file, const LoraTerm *term);

/* The element-wise product of two products is itself a product, whose rank is that of theirs multiplied. */
Pair factors_of_hadamard(Algebra *algebra, const Pair pairs[2]);

/* Forms its rows from `first` on in the first of two matrices, as fetched, and returns their sum of squares.
 */
double factors_form_hadamard(Algebra *algebra, const Pair pairs[2], size_t first, const Matrix halves[2]);
