/* Matrix products on the CPU. */
#include "compute/blas.h"
#include "compute/cpu.h"

bool portable_multiply(Lane *lane, const Product *step, Error *error)
{
    (void)lane, (void)error;
    for (size_t row = 0; row < step->rows; row++) {
        for (size_t column = 0; column < step->columns; column++) {
            double sum = 0;
            for (size_t i = 0; i < step->depth; i++)
                sum += operand_at(step->a, row, i) * operand_at(step->b, i, column);
            step->out[row * step->columns + column] = sum;
        }
    }
    return true;
}

/* BLAS stores by columns, so it is asked for the transpose: b' a'. */
bool blas_multiply(Lane *lane, const Product *step, Error *error)
{
    (void)lane;
    const Blas *blas = blas_load(error);
    if (!blas)
        return false;
    const double one = 1, zero = 0;
    const int m = (int)step->columns, n = (int)step->rows, k = (int)step->depth;
    const int lda = (int)step->a.stride, ldb = (int)step->b.stride;
    const char *form_a = step->a.transposed ? "T" : "N", *form_b = step->b.transposed ? "T" : "N";
    if (step->a.data != step->b.data || lda != ldb || m != n || *form_a == *form_b) {
        blas->dgemm(form_b, form_a, &m, &n, &k, &one, step->b.data, &ldb, step->a.data, &lda, &zero,
                    step->out, &m, 1, 1);
        return true;
    }
    /* A matrix times its own transpose is symmetric, which halves the work. */
    blas->dsyrk("U", form_b, &n, &k, &one, step->b.data, &ldb, &zero, step->out, &n, 1, 1);
    for (size_t row = 0; row < step->rows; row++)
        for (size_t column = 0; column < row; column++)
            step->out[column * step->rows + row] = step->out[row * step->rows + column];
    return true;
}
