/* cuBLAS's products against sums in F64, and cuFFT's filters against the CPU's. */
#include "cli/gpu_check/trial.h"

#include "compute/cpu.h"
#include "compute/element.h"

#include <float.h>
#include <stdlib.h>

/* In roundings of the sum of the terms' magnitudes. Any order of adding stays near 1, and TF32 is far above.
 */
#define PRODUCT_TOLERANCE 16

/* For values of up to 1. Rounding makes errors of about 1e-6. */
#define FILTER_TOLERANCE 2e-5

enum {
    PADDING = 3 /* between the rows of an operand */
};

typedef struct {
    size_t rows, columns, depth;
} ProductShape;

static void multiply_exactly(const Product *step, double *limits)
{
    Dtype dtype = step->out.dtype;
    for (size_t i = 0; i < step->rows * step->columns; i++) {
        double sum = step->accumulate ? load_double(step->out, i) : 0, size = fabs(sum);
        for (size_t k = 0; k < step->depth; k++) {
            double term = operand_at(step->a, dtype, i / step->columns, k) *
                          operand_at(step->b, dtype, k, i % step->columns);
            sum += term;
            size += fabs(term);
        }
        store_double(step->out, i, sum);
        limits[i] = PRODUCT_TOLERANCE * size * (dtype == DTYPE_F32 ? FLT_EPSILON : DBL_EPSILON) / 2;
    }
}

static TrialArray add_operand(Trial *trial, Dtype dtype, size_t rows, size_t columns, Operand *operand,
                              unsigned nth)
{
    operand->stride = (operand->transposed ? rows : columns) + PADDING;
    TrialArray array = trial_input(trial, dtype, (operand->transposed ? columns : rows) * operand->stride,
                                   VALUES_PRECISE, nth);
    operand->data = array.device.data;
    return array;
}

/* Bits 0 and 1 of the form transpose the operands. The first product goes into poison, and the second is
 * added. */
static void try_product(Trial *trial, Dtype dtype, int form, ProductShape shape)
{
    trial_begin_run(trial, VALUES_PRECISE, shape.rows * shape.depth);
    Product step = {shape.rows, shape.columns, shape.depth, .a.transposed = form & 1,
                    .b.transposed = form & 2};
    TrialArray a = add_operand(trial, dtype, shape.rows, shape.depth, &step.a, 0),
               b = add_operand(trial, dtype, shape.depth, shape.columns, &step.b, 1),
               out = trial_output(trial, dtype, shape.rows * shape.columns);
    Product on_host = step;
    on_host.a.data = a.host.data;
    on_host.b.data = b.host.data;
    on_host.out = out.wanted;
    step.out = out.device;
    double *limits = malloc(out.count * sizeof *limits);
    char what[96] = "";
    Error error;
    for (int added = 0; added < 2; added++) {
        step.accumulate = on_host.accumulate = added;
        bool ok = (limits || fail_memory(&error)) && trial->backend->multiply(trial->lane, &step, &error);
        if (!trial_ran(trial, ok, &error) || !trial_fetch(trial, &out, NULL))
            break;
        multiply_exactly(&on_host, limits);
        snprintf(what, sizeof what, "%s of %zux%zu by %zux%zu", added ? "added products" : "products",
                 shape.rows, shape.depth, shape.depth, shape.columns);
        trial_compare(trial, what, &out, limits, NULL, 0);
    }
    free(limits);
}

static bool has_library(const Checker *checker, unsigned need)
{
    Error error;
    bool found = checker->gpu.backend->library_version(need, &(LibraryVersion){0}, &error);
    if (!found)
        result_send_reason("loading the library", CASE_FAILED, error.message);
    return found;
}

void check_products(Checker *checker, size_t unused)
{
    (void)unused;
    /* A scalar, an outer product, odd sizes, a Gram matrix, and a LoRA's tile. */
    static const ProductShape shapes[] = {
        {1, 1, 1}, {33, 17, 1}, {37, 29, 67}, {16, 16, 4099}, {256, 320, 128}};
    Trial trial;
    if (!has_library(checker, NEEDS_PRODUCTS) || !trial_open(&trial, checker))
        return;
    for (int form = 0; form < 8 && !trial.broken; form++) {
        Dtype dtype = form & 4 ? DTYPE_F64 : DTYPE_F32;
        trial_begin(&trial, "A%s B%s in %s", form & 1 ? "'" : "", form & 2 ? "'" : "", dtype_name(dtype));
        for (size_t i = 0; i < COUNT_OF(shapes) - checker->quick && !trial.broken; i++)
            try_product(&trial, dtype, form, shapes[i]);
        trial_end(&trial);
    }
    trial_close(&trial);
}

static void try_filter(Trial *trial, size_t count, double middle, double width)
{
    trial_begin_run(trial, VALUES_PRECISE, count);
    TrialArray in = trial_input(trial, DTYPE_F32, count, VALUES_PRECISE, 0),
               signal = trial_output(trial, DTYPE_F32, count + 2);
    trial->backend->combine(trial->lane,
                            &(Combine){count, 1, .in = {in.device}, .out = signal.device, .weight = {1}});
    memcpy(signal.wanted.data, in.host.data, count * sizeof(float));
    double *limits = malloc(count * sizeof *limits);
    for (size_t i = 0; limits && i < count; i++)
        limits[i] = FILTER_TOLERANCE;
    Error error;
    bool ok =
        (limits || fail_memory(&error)) &&
        trial->backend->filter(trial->lane, &(Filter){count, signal.device.data, middle, width}, &error) &&
        portable_backend.filter(trial->cpu_lane, &(Filter){count, signal.wanted.data, middle, width}, &error);
    if (trial_ran(trial, ok, &error) && trial_fetch(trial, &signal, NULL)) {
        signal.count = count; /* the two spare values may hold anything */
        trial_compare(trial, "filtered values", &signal, limits, NULL, 0);
    }
    free(limits);
}

void check_transforms(Checker *checker, size_t unused)
{
    (void)unused;
    /* Tiny, odd, even, a position embedding, primes below and above the limit of a split, and one like CLIP's
     * token embedding. */
    static const size_t lengths[] = {
        1, 2, 3, 4, 8, 128, 243, 320, 59136, 193, 4093, 10007, (size_t)251 * 15, (size_t)193 * 4096};
    Trial trial;
    if (!has_library(checker, NEEDS_TRANSFORMS) || !trial_open(&trial, checker))
        return;
    for (size_t i = 0; i < COUNT_OF(lengths) - checker->quick && !trial.broken; i++) {
        trial_begin(&trial, "a length of %zu", lengths[i]);
        try_filter(&trial, lengths[i], 0.4, 1);
        if (!trial.broken)
            try_filter(&trial, lengths[i], 0.3, 0);
        trial_end(&trial);
    }
    trial_close(&trial);
}
