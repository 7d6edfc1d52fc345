/* Reads a module's tensors into matrices, and turns each type of module into one product of two factors. */
#include "ops/bake/factors.h"

#include <math.h>
#include <string.h>

/* Changes to weights are often below F16's normal numbers, so the identity takes some of their smallness. */
#define IDENTITY_SCALE 0x1p-6

void matrix_read_stored(Algebra *algebra, Matrix into, const Node *node, uint64_t first)
{
    void *stored = matrix_blank(algebra, into);
    algebra->failed = !stored || !node_read(node, first, into.rows * into.columns, stored, &algebra->error);
    matrix_send(algebra, into);
}

void matrix_read(Algebra *algebra, Matrix into, const Node *node, uint64_t first, double weight)
{
    Mark mark = algebra->top;
    size_t total = into.rows * into.columns, step = algebra->backend->chunk_bytes / dtype_size(node->dtype);
    Matrix staging = matrix_new(algebra, node->dtype, MIN(total, step), 1);
    for (size_t done = 0; !algebra->failed && done < total; done += step) {
        staging.rows = MIN(total - done, step);
        matrix_read_stored(algebra, staging, node, first + done);
        matrix_scale_into(algebra, matrix_rows(matrix_reshaped(into, total, 1), done, staging.rows), weight,
                          staging);
    }
    algebra->top = mark;
}

static Matrix read_rows(Algebra *algebra, const Tensor *tensor, Slice slice)
{
    Matrix matrix = matrix_new(algebra, slice.dtype, slice.count,
                               tensor->elements / (tensor->rank ? tensor->shape[0] : 1));
    matrix_read(algebra, matrix, tensor->value, slice.first * matrix.columns, slice.weight);
    return matrix;
}

static Matrix read_all(Algebra *algebra, const Tensor *tensor, Dtype dtype, double weight)
{
    return read_rows(algebra, tensor, (Slice){0, tensor->rank ? tensor->shape[0] : 1, dtype, weight});
}

Matrix factors_read_whole(Algebra *algebra, const Tensor *tensor)
{
    return read_all(algebra, tensor, DTYPE_F64, 1);
}

Pair factors_of_matrix(Algebra *algebra, Matrix matrix)
{
    size_t side = MIN(matrix.rows, matrix.columns);
    Matrix scaled = matrix_new(algebra, matrix.dtype, matrix.rows, matrix.columns),
           identity = matrix_new(algebra, DTYPE_F32, side, side);
    matrix_scale_into(algebra, scaled, 1 / IDENTITY_SCALE, matrix);
    float *elements = matrix_zeroed(algebra, identity);
    for (size_t i = 0; elements && i < side; i++)
        elements[i * side + i] = IDENTITY_SCALE;
    matrix_send(algebra, identity);
    identity = matrix_as(algebra, matrix.dtype, identity);
    return side == matrix.columns ? (Pair){scaled, identity} : (Pair){identity, scaled};
}

/* A Tucker core [p, q, kernel] is folded into the right factor, whose row p is then [inputs, kernel]. */
static Matrix fold_core(Algebra *algebra, const LoraTerm *term, Matrix right)
{
    Matrix folded = matrix_new(algebra, right.dtype, term->rank, term->columns),
           core = read_all(algebra, term->core, right.dtype, 1);
    size_t kernel = core.columns / right.rows;
    for (size_t p = 0; p < term->rank && !algebra->failed; p++)
        matrix_multiply_into(algebra, matrix_reshaped(matrix_rows(folded, p, 1), right.columns, kernel),
                             matrix_transposed(right),
                             matrix_reshaped(matrix_rows(core, p, 1), right.rows, kernel), false);
    return folded;
}

/* The factors share the weight, so that neither leaves F16's range. The right one's part is a power of two,
 * which rounds nothing. */
Pair factors_read_slice(Algebra *algebra, const LoraTerm *term, Slice slice)
{
    if (term->whole)
        return factors_of_matrix(algebra, read_rows(algebra, term->whole, slice));
    double share = slice.weight == 0 ? 1 : ldexp(1, ilogb(slice.weight) / 2);
    slice.weight /= share;
    Matrix left =
        term->left_transposed
            ? matrix_rows(matrix_transposed(read_all(algebra, term->left, slice.dtype, slice.weight)),
                          slice.first, slice.count)
            : read_rows(algebra, term->left, slice);
    Matrix right = read_all(algebra, term->right, slice.dtype, share);
    return (Pair){left, term->core ? fold_core(algebra, term, right) : right};
}

Pair factors_read(Algebra *algebra, const LoraTerm *term)
{
    return factors_read_slice(algebra, term, (Slice){0, term->rows, DTYPE_F64, 1});
}

Matrix factors_kronecker(Algebra *algebra, Matrix a, Matrix b)
{
    Matrix product = matrix_new(algebra, DTYPE_F64, a.rows * b.rows, a.columns * b.columns);
    const double *first = matrix_fetch(algebra, a), *second = matrix_fetch(algebra, b);
    double *out = matrix_blank(algebra, product);
    for (size_t row = 0; first && second && out && row < product.rows; row++) {
        for (size_t p = 0; p < a.columns; p++) {
            double outer = first[matrix_index(a, row / b.rows, p)];
            for (size_t q = 0; q < b.columns; q++)
                *out++ = outer * second[matrix_index(b, row % b.rows, q)];
        }
    }
    matrix_send(algebra, product);
    return product;
}

/* Each column of one matrix times each of the other's, element by element. */
static Matrix column_products(Algebra *algebra, Matrix a, Matrix b)
{
    Matrix products = matrix_new(algebra, DTYPE_F64, a.rows, a.columns * b.columns);
    const double *first = matrix_fetch(algebra, a), *second = matrix_fetch(algebra, b);
    double *out = matrix_blank(algebra, products);
    for (size_t row = 0; first && second && out && row < a.rows; row++)
        for (size_t p = 0; p < a.columns; p++)
            for (size_t q = 0; q < b.columns; q++)
                *out++ = first[matrix_index(a, row, p)] * second[matrix_index(b, row, q)];
    matrix_send(algebra, products);
    return products;
}

Pair factors_of_hadamard(Algebra *algebra, const Pair pairs[2])
{
    Matrix left = column_products(algebra, pairs[0].left, pairs[1].left);
    Matrix right =
        column_products(algebra, matrix_transposed(pairs[0].right), matrix_transposed(pairs[1].right));
    return (Pair){left, matrix_transposed(right)};
}

double factors_form_hadamard(Algebra *algebra, const Pair pairs[2], size_t first, const Matrix halves[2])
{
    for (int i = 0; i < 2; i++)
        matrix_multiply_into(algebra, halves[i], matrix_rows(pairs[i].left, first, halves[i].rows),
                             pairs[i].right, false);
    double *x = matrix_fetch(algebra, halves[0]), squares[4] = {0};
    const double *y = matrix_fetch(algebra, halves[1]);
    for (size_t i = 0; x && y && i < halves[0].rows * halves[0].columns; i++) {
        x[i] *= y[i];
        squares[i % 4] += x[i] * x[i];
    }
    return squares[0] + squares[1] + squares[2] + squares[3];
}

/* The Kronecker product of two products is the product of their factors' Kronecker products. */
Pair factors_read_module(Algebra *algebra, const LoraModule *module, Dtype dtype, double weight)
{
    int count = lora_term_count(module);
    Pair pairs[2] = {0};
    for (int i = 0; i < count; i++) {
        LoraTerm term = lora_term(module, i);
        pairs[i] = factors_read_slice(algebra, &term,
                                      (Slice){0, term.rows, count == 1 ? dtype : DTYPE_F64, i ? 1 : weight});
    }
    Pair pair = pairs[0];
    if (module->type == LORA_LOHA)
        pair = factors_of_hadamard(algebra, pairs);
    if (module->type == LORA_LOKR) {
        pair.left = factors_kronecker(algebra, pairs[0].left, pairs[1].left);
        pair.right = factors_kronecker(algebra, pairs[0].right, pairs[1].right);
    }
    pair.left = matrix_as(algebra, dtype, pair.left);
    pair.right = matrix_as(algebra, dtype, pair.right);
    return pair;
}
