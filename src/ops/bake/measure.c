/* Norms and singular values of Δ. They come from the factors' Gram matrices, which are only as large as the
 * rank. */
#include "ops/bake/measure.h"

#include "compute/spectrum.h"
#include "ops/bake/factors.h"

#include <math.h>
#include <stdlib.h>

enum {
    QUICK_SIDE = 256, /* the eigenvalues of such a matrix take a few milliseconds */
    TILE_ELEMENTS = 1 << 17,
    MEASURE_LIMIT = 512 << 20
};

const char *outcome_remark(Outcome outcome)
{
    static const char *const remarks[] = {
        [MEASURED] = NULL,
        [MEASURED_WITHOUT_BASE] = "its change depends on the base model; only the low-rank part is measured",
        [NEEDS_BASE] = "its change depends on the base model",
        [NOT_UNDERSTOOD] = "it is damaged, or of a type that is not understood",
        [NOT_COMPUTED] = "its dtype cannot be computed on",
        [NOT_FINITE] = "it holds NaN or Inf",
        [TOO_LARGE] = "its matrices are over the limit of 512 MiB",
    };
    return remarks[outcome];
}

typedef struct {
    Algebra *algebra;
    bool thorough;
} FactorReader;

static double *new_spectrum(Algebra *algebra, Measure *measure, size_t count)
{
    measure->spectrum_count = count;
    measure->spectrum = calloc(count, sizeof *measure->spectrum);
    if (!measure->spectrum)
        algebra_fail(algebra, "out of memory");
    return measure->spectrum;
}

static void measure_matrix(Algebra *algebra, Matrix matrix, Measure *measure)
{
    size_t side = MIN(matrix.rows, matrix.columns);
    double *gram = matrix_gram(algebra, matrix.rows == side ? matrix : matrix_transposed(matrix));
    if (!gram)
        return;
    double squares = 0;
    for (size_t i = 0; i < side; i++)
        squares += gram[i * side + i];
    measure->norm = sqrt(squares);
    if (isfinite(squares) && new_spectrum(algebra, measure, side))
        algebra->failed = !spectrum_of_matrix(gram, side, measure->spectrum, &algebra->error);
}

static void measure_pair(Algebra *algebra, Pair pair, Measure *measure)
{
    size_t rank = pair.right.rows;
    if (rank > MIN(pair.left.rows, pair.right.columns)) {
        measure_matrix(algebra, matrix_multiply(algebra, pair.left, pair.right), measure);
        return;
    }
    double *left = matrix_gram(algebra, matrix_transposed(pair.left)),
           *right = matrix_gram(algebra, pair.right);
    if (!left || !right)
        return;
    double squares = 0;
    for (size_t i = 0; i < rank * rank; i++)
        squares += left[i] * right[i];
    measure->norm = sqrt(squares < 0 ? 0 : squares);
    if (isfinite(squares) && new_spectrum(algebra, measure, rank))
        algebra->failed = !spectrum_of_product(left, right, rank, measure->spectrum, &algebra->error);
}

static double norm_of_tensor(const FactorReader *reader, const Tensor *tensor)
{
    Algebra *algebra = reader->algebra;
    Matrix buffer = matrix_new(algebra, DTYPE_F64, 1, CLAMP(tensor->elements, 1, TILE_ELEMENTS));
    double squares = 0;
    for (uint64_t first = 0; first < tensor->elements && !algebra->failed; first += buffer.columns) {
        Matrix tile = matrix_reshaped(buffer, 1, MIN(buffer.columns, tensor->elements - first));
        matrix_read(algebra, tile, tensor->value, first, 1);
        Mark mark = algebra->top;
        const double *value = matrix_gram(algebra, tile);
        squares += value ? *value : 0;
        algebra->top = mark;
    }
    return sqrt(squares);
}

static void measure_term(const FactorReader *reader, const LoraTerm *term, Measure *measure)
{
    if (!term->whole)
        measure_pair(reader->algebra, factors_read(reader->algebra, term), measure);
    else if (reader->thorough || MIN(term->rows, term->columns) <= QUICK_SIDE)
        measure_matrix(reader->algebra, factors_read_whole(reader->algebra, term->whole), measure);
    else
        measure->norm = norm_of_tensor(reader, term->whole);
}

static void measure_loha(const FactorReader *reader, const LoraModule *module, Measure *measure)
{
    Algebra *algebra = reader->algebra;
    LoraTerm terms[] = {lora_term(module, 0), lora_term(module, 1)};
    const Pair pairs[] = {factors_read(reader->algebra, &terms[0]), factors_read(reader->algebra, &terms[1])};
    size_t rank = terms[0].rank * terms[1].rank, side = MIN(module->rows, module->columns);
    bool wanted = reader->thorough || MIN(rank, side) <= QUICK_SIDE;
    if (wanted && rank < side) {
        measure_pair(algebra, factors_of_hadamard(algebra, pairs), measure);
        return;
    }
    size_t rows = wanted ? module->rows : MIN(module->rows, MAX(TILE_ELEMENTS / module->columns, 64));
    Matrix halves[] = {matrix_new(algebra, DTYPE_F64, rows, module->columns),
                       matrix_new(algebra, DTYPE_F64, rows, module->columns)};
    double squares = 0;
    for (size_t first = 0; first < module->rows && !algebra->failed; first += rows) {
        halves[0].rows = halves[1].rows = MIN(rows, module->rows - first);
        squares += factors_form_hadamard(algebra, pairs, first, halves);
    }
    measure->norm = sqrt(squares);
    if (wanted) {
        matrix_send(algebra, halves[0]);
        measure_matrix(algebra, halves[0], measure);
    }
}

static int compare_descending(const void *a, const void *b)
{
    return (*(const double *)a < *(const double *)b) - (*(const double *)a > *(const double *)b);
}

/* A Kronecker product's singular values are all the products of its factors'. */
static void measure_lokr(const FactorReader *reader, const LoraModule *module, Measure *measure)
{
    Measure parts[2] = {{0}, {0}};
    for (int i = 0; i < 2; i++) {
        LoraTerm term = lora_term(module, i);
        measure_term(reader, &term, &parts[i]);
    }
    measure->norm = parts[0].norm * parts[1].norm;
    size_t count = parts[0].spectrum_count * parts[1].spectrum_count;
    if (!reader->algebra->failed && count && new_spectrum(reader->algebra, measure, count)) {
        for (size_t i = 0; i < count; i++)
            measure->spectrum[i] = parts[0].spectrum[i % parts[0].spectrum_count] *
                                   parts[1].spectrum[i / parts[0].spectrum_count];
        qsort(measure->spectrum, count, sizeof *measure->spectrum, compare_descending);
    }
    free(parts[0].spectrum);
    free(parts[1].spectrum);
}

static void measure_delta(const FactorReader *reader, const LoraModule *module, Measure *measure)
{
    if (module->type == LORA_LOHA) {
        measure_loha(reader, module, measure);
    } else if (module->type == LORA_LOKR) {
        measure_lokr(reader, module, measure);
    } else if (lora_term_count(module)) {
        LoraTerm term = lora_term(module, 0);
        measure_term(reader, &term, measure);
    }
    double scale = fabs(module->scale * module->scalar);
    measure->norm *= scale;
    for (size_t i = 0; measure->spectrum && i < measure->spectrum_count; i++)
        measure->spectrum[i] *= scale;
    for (Role role = ROLE_BIAS; role <= ROLE_UP_BIAS; role++)
        if (module->tensors[role])
            measure->bias_norm +=
                (role == ROLE_BIAS ? 1 : scale) * norm_of_tensor(reader, module->tensors[role]);
}

static Outcome outcome_from_header(const LoraModule *module)
{
    if (module->problem || !lora_is_understood(module))
        return NOT_UNDERSTOOD;
    if (module->type == LORA_IA3)
        return NEEDS_BASE;
    for (Role role = 0; role <= ROLE_UP_BIAS; role++)
        if (module->tensors[role] && !dtype_is_computable(module->tensors[role]->dtype))
            return NOT_COMPUTED;
    return lora_needs_base(module) ? MEASURED_WITHOUT_BASE : MEASURED;
}

static void attempt(const FactorReader *reader, const LoraModule *module, Measure *measure)
{
    measure->outcome = outcome_from_header(module);
    measure->norm = 0;
    if (measure->outcome <= MEASURED_WITHOUT_BASE)
        measure_delta(reader, module, measure);
    if (reader->algebra->too_large)
        measure->outcome = TOO_LARGE;
    else if (!isfinite(measure->norm + measure->bias_norm))
        measure->outcome = NOT_FINITE;
    algebra_reset(reader->algebra);
    if (measure->outcome > MEASURED_WITHOUT_BASE) {
        free(measure->spectrum);
        measure->spectrum = NULL;
        measure->spectrum_count = 0;
        measure->norm = NAN;
        measure->bias_norm = 0;
    }
}

bool measure_module(Algebra *algebra, const LoraModule *module, bool thorough, Measure *measure)
{
    *measure = (Measure){0};
    algebra->limit = MEASURE_LIMIT;
    attempt(&(FactorReader){algebra, thorough}, module, measure);
    if (thorough && measure->outcome == TOO_LARGE)
        attempt(&(FactorReader){algebra, false}, module, measure); /* the norm may still fit */
    return !algebra->failed;
}

double measure_norm(Algebra *algebra, const LoraModule *module)
{
    if (module->type != LORA_PLAIN || module->rank > MIN(module->rows, module->columns)) {
        Measure measure = {0};
        attempt(&(FactorReader){algebra, false}, module, &measure);
        free(measure.spectrum);
        return measure.norm;
    }
    Pair pair = factors_read_module(algebra, module, DTYPE_F32, module->scale * module->scalar);
    const float *left =
        matrix_fetch(algebra, matrix_multiply(algebra, matrix_transposed(pair.left), pair.left));
    const float *right =
        matrix_fetch(algebra, matrix_multiply(algebra, pair.right, matrix_transposed(pair.right)));
    double squares = left && right ? 0 : NAN;
    for (size_t i = 0; left && right && i < pair.right.rows * pair.right.rows; i++)
        squares += (double)left[i] * right[i];
    return sqrt(squares < 0 ? 0 : squares);
}
