#include "ops/rewrite/refit.h"

#include "base/random.h"
#include "compute/spectrum.h"
#include "ops/lora/factors.h"

#include <string.h>

/* The squared error falls more slowly with each step, so once one gains this share of it, less than 2% is
 * left to gain, which is 1% of the error. */
#define SMALL_GAIN 0.002
#define FLOAT_NOISE 2e-7

enum {
    LEAST_SPARE = 12, /* directions beyond those that are kept */
    LEAST_STEPS = 3,
    MOST_STEPS = 100
};

static double dot(const double *a, const double *b, size_t count)
{
    double sum = 0;
    for (size_t i = 0; a && b && i < count; i++)
        sum += a[i] * b[i];
    return sum;
}

/* The first rows of n, each times its value to a power. */
static Matrix scaled_mixes(Algebra *algebra, const double *mixes, size_t n, const double *values, size_t rank,
                           double power)
{
    Matrix matrix = matrix_new(algebra, DTYPE_F64, rank, n);
    double *out = matrix_zeroed(algebra, matrix);
    for (size_t i = 0; out && i < LESSER(rank, n) && values[i] > 0; i++) {
        double scale = pow(values[i], power);
        for (size_t k = 0; k < n; k++)
            out[i * n + k] = scale * mixes[i * n + k];
    }
    matrix_send(algebra, matrix);
    return matrix;
}

/* `whole` is the sum of squares of the matrix that the pair is a part of, or 0. */
static Fit fit_part(Algebra *algebra, Pair pair, double whole, size_t most, Keep keep)
{
    size_t n = pair.right.rows;
    double *left = matrix_gram(algebra, matrix_transposed(pair.left)),
           *right = matrix_gram(algebra, pair.right);
    double *values = matrix_blank(algebra, matrix_new(algebra, DTYPE_F64, 1, n)),
           squares = dot(left, right, n * n);
    if (!isfinite(squares))
        algebra_fail(algebra, "it holds NaN or Inf");
    Fit fit = {.squares = fmax(whole, squares)};
    if (algebra->failed ||
        (algebra->failed = !spectrum_with_vectors(left, right, n, values, &algebra->error)))
        return fit;
    size_t rank = ranks_choose(keep, values, n, fit.squares, most);
    fit.lost = fmax(fit.squares - dot(values, values, LESSER(rank, n)), 0);
    Matrix to_up = scaled_mixes(algebra, left, n, values, rank, -0.5),
           to_down = scaled_mixes(algebra, right, n, values, rank, 0.5);
    fit.factors.left = matrix_multiply(algebra, pair.left, matrix_transposed(to_up));
    fit.factors.right = matrix_multiply(algebra, to_down, pair.right);
    return fit;
}

Fit refit_product(Algebra *algebra, Pair pair, size_t most, Keep keep)
{
    return fit_part(algebra, pair, 0, most, keep);
}

static size_t sketch_width(size_t most)
{
    return (most + GREATER(most / 4, LEAST_SPARE) + 7) / 8 * 8;
}

bool refit_is_exact(size_t side, size_t most, Keep keep)
{
    return keep.kind == KEEP_SUM || 2 * sketch_width(most) > side;
}

static void fill_at_random(Algebra *algebra, Matrix matrix, uint64_t key)
{
    float *out = matrix_blank(algebra, matrix);
    for (size_t i = 0; out && i < matrix.rows * matrix.columns; i++)
        out[i] = (float)(int32_t)random_bits(key, i) * 0x1p-31F;
    matrix_send(algebra, matrix);
}

/* Replaces a panel's columns by an orthonormal basis of them, which may be narrower. `captured` gets the sum
 * of its `most` largest squared singular values. */
static Matrix orthonormalise(Algebra *algebra, Matrix panel, size_t most, double *captured)
{
    Mark mark = algebra->top;
    size_t n = panel.columns, rank = 0;
    Matrix wide = matrix_as(algebra, DTYPE_F64, panel), mixes = matrix_new(algebra, DTYPE_F64, n, n);
    double *gram = matrix_gram(algebra, matrix_transposed(wide));
    double *copy = matrix_blank(algebra, matrix_new(algebra, DTYPE_F64, n + 1, n)),
           *out = matrix_blank(algebra, mixes);
    if (algebra->failed)
        return panel;
    double *values = copy + n * n;
    algebra->failed =
        !spectrum_of_matrix(memcpy(copy, gram, n * n * sizeof *gram), n, values, &algebra->error) ||
        !spectrum_basis(gram, n, out, &rank, &algebra->error);
    if (rank == 0)
        algebra_fail(algebra,
                     "its factorisation found nothing; the values are too small or too large for F32");
    *captured = dot(values, values, LESSER(most, n));
    matrix_send(algebra, mixes);
    Matrix basis = matrix_reshaped(panel, panel.rows, rank);
    matrix_scale_into(algebra, basis, 1,
                      matrix_multiply(algebra, wide, matrix_transposed(matrix_rows(mixes, 0, rank))));
    algebra->top = mark;
    return basis;
}

/* Multiplies by the matrix and by its transpose in turn. At any step the matrix is near the product of the
 * new panel and the basis that made it. */
static Pair sketch(Algebra *algebra, Matrix matrix, double squares, size_t most, uint64_t key)
{
    size_t width = sketch_width(most), longest = GREATER(matrix.rows, matrix.columns);
    Matrix rooms[] = {matrix_new(algebra, DTYPE_F32, longest, width),
                      matrix_new(algebra, DTYPE_F32, longest, width)};
    Matrix kept = matrix_new(algebra, DTYPE_F32, longest, width);
    bool flipped = matrix.columns > matrix.rows; /* so that the random panel is the smaller */
    matrix = flipped ? matrix_transposed(matrix) : matrix;
    Matrix basis = matrix_reshaped(rooms[0], matrix.columns, width);
    fill_at_random(algebra, basis, key);
    double before = 0, captured = 0;
    for (int step = 1; !algebra->failed; step++) {
        Matrix panel = matrix_reshaped(rooms[step % 2], matrix.rows, basis.columns),
               image = matrix_reshaped(kept, panel.rows, panel.columns);
        matrix_multiply_into(algebra, panel, matrix, basis, false);
        matrix_scale_into(algebra, image, 1, panel);
        Matrix next = orthonormalise(algebra, panel, most, &captured);
        if (step >= LEAST_STEPS &&
            captured - before <= SMALL_GAIN * (squares - captured) + FLOAT_NOISE * squares)
            return flipped ? (Pair){basis, matrix_transposed(image)}
                           : (Pair){image, matrix_transposed(basis)};
        if (step == MOST_STEPS)
            algebra_fail(algebra, "its factorisation did not converge");
        before = captured;
        basis = next;
        matrix = matrix_transposed(matrix);
        flipped = !flipped;
    }
    return (Pair){0};
}

Fit refit_matrix(Algebra *algebra, Matrix matrix, double squares, size_t most, Keep keep, uint64_t key)
{
    if (squares == 0 || refit_is_exact(LESSER(matrix.rows, matrix.columns), most, keep))
        return refit_product(algebra, factors_of_matrix(algebra, matrix_as(algebra, DTYPE_F64, matrix)), most,
                             keep);
    Pair pair = sketch(algebra, matrix, squares, most, key);
    Matrix left = matrix_as(algebra, DTYPE_F64, pair.left), right = matrix_as(algebra, DTYPE_F64, pair.right);
    return algebra->failed ? (Fit){0} : fit_part(algebra, (Pair){left, right}, squares, most, keep);
}

double refit_inner_product(Algebra *algebra, Pair a, Pair b)
{
    const double *left = matrix_fetch(algebra, matrix_multiply(algebra, matrix_transposed(a.left), b.left));
    const double *right =
        matrix_fetch(algebra, matrix_multiply(algebra, a.right, matrix_transposed(b.right)));
    return dot(left, right, a.right.rows * b.right.rows);
}

double refit_distance(Algebra *algebra, Pair a, double squares, Pair b)
{
    double cross = refit_inner_product(algebra, a, b);
    double distance = squares - 2 * cross + refit_inner_product(algebra, b, b);
    return distance < 0 ? 0 : distance;
}
