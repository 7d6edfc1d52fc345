#include "ops/lora/factors.h"

Matrix factors_read_whole(Algebra *algebra, const TensorFile *file, const Tensor *tensor)
{
    size_t rows = tensor->rank ? tensor->shape[0] : 1;
    Matrix matrix = matrix_new(algebra, rows, tensor->elements / rows);
    matrix_read(algebra, matrix, file, tensor, 0);
    return matrix;
}

/* A Tucker core [p, q, kernel] is folded into the right factor, whose row p is then [inputs, kernel]. */
Pair factors_read(Algebra *algebra, const TensorFile *file, const LoraTerm *term)
{
    Pair pair = {factors_read_whole(algebra, file, term->left),
                 factors_read_whole(algebra, file, term->right)};
    if (term->left_transposed)
        pair.left = matrix_transposed(pair.left);
    if (!term->core)
        return pair;
    Matrix core = factors_read_whole(algebra, file, term->core),
           folded = matrix_new(algebra, term->rank, term->columns);
    size_t kernel = core.columns / pair.right.rows;
    for (size_t p = 0; p < term->rank && !algebra->failed; p++)
        matrix_multiply_into(algebra, matrix_reshaped(matrix_rows(folded, p, 1), pair.right.columns, kernel),
                             matrix_transposed(pair.right),
                             matrix_reshaped(matrix_rows(core, p, 1), pair.right.rows, kernel));
    return (Pair){pair.left, folded};
}

/* Each column of one matrix times each of the other's, element by element. */
static Matrix column_products(Algebra *algebra, Matrix a, Matrix b)
{
    Matrix products = matrix_new(algebra, a.rows, a.columns * b.columns);
    const double *first = matrix_fetch(algebra, a), *second = matrix_fetch(algebra, b);
    double *out = matrix_fetch(algebra, products);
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
                             pairs[i].right);
    double *x = matrix_fetch(algebra, halves[0]), squares[4] = {0};
    const double *y = matrix_fetch(algebra, halves[1]);
    for (size_t i = 0; x && y && i < halves[0].rows * halves[0].columns; i++) {
        x[i] *= y[i];
        squares[i % 4] += x[i] * x[i];
    }
    return squares[0] + squares[1] + squares[2] + squares[3];
}
