/* One worker's matrices of doubles, on any back end. After a failure every call does nothing, so a formula
 * can be written out whole and checked once, where its result is fetched. */
#pragma once

#include "compute/device.h"
#include "format/tensor_file.h"

enum {
    MAX_MATRICES = 16,
    ALGEBRA_LIMIT = 512 << 20 /* bytes of matrices at once */
};

/* A view of memory that the Algebra owns. */
typedef struct {
    size_t rows, columns;
    size_t offset, stride; /* in elements, as stored */
    bool transposed;
    const Buffer *buffer;
} Matrix;

typedef struct {
    const Backend *backend;
    Lane *lane;
    Buffer staging;
    Buffer buffers[MAX_MATRICES]; /* kept from one formula to the next, since allocating on a GPU is slow */
    int count;
    size_t bytes;
    bool failed;
    bool too_large; /* it failed at the limit, which is no fault */
    Error error;
} Algebra;

/* Stays on the thread that opened it. Call algebra_close() whether or not this succeeds. */
bool algebra_open(Algebra *algebra, const Device *device);
void algebra_close(Algebra *algebra);

/* Forgets every matrix, and a failure at the limit. */
void algebra_reset(Algebra *algebra);

/* Its content is undefined. */
Matrix matrix_new(Algebra *algebra, size_t rows, size_t columns);

/* Fills a whole matrix from a tensor of a computed dtype, starting at element `first`. */
void matrix_read(Algebra *algebra, Matrix into, const TensorFile *file, const Tensor *tensor, uint64_t first);

Matrix matrix_transposed(Matrix matrix);
Matrix matrix_rows(Matrix matrix, size_t first, size_t count);

/* The same elements in another shape. Only for a matrix whose rows follow each other. */
Matrix matrix_reshaped(Matrix matrix, size_t rows, size_t columns);

/* `out` has the product's shape, and its rows follow each other. */
void matrix_multiply_into(Algebra *algebra, Matrix out, Matrix a, Matrix b);
Matrix matrix_multiply(Algebra *algebra, Matrix a, Matrix b);

/* Waits for the matrix, and returns its elements as stored, or NULL after a failure. */
double *matrix_fetch(Algebra *algebra, Matrix matrix);

/* Where an element is among the fetched ones. */
static inline size_t matrix_index(Matrix matrix, size_t row, size_t column)
{
    return matrix.transposed ? column * matrix.stride + row : row * matrix.stride + column;
}

/* Hands back what was written to the fetched elements. */
void matrix_send(Algebra *algebra, Matrix matrix);
