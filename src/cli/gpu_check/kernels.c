/* Every kernel on the GPU, beside the CPU's. The element-wise ones come first, and must give the portable
 * code's bits. */
#include "cli/gpu_check/internal.h"

#include "base/memory.h"
#include "compute/cpu.h"
#include "compute/element.h"
#include "compute/reduce.h"
#include "compute/select.h"
#include "compute/self_test.h"

#include <float.h>
#include <inttypes.h>
#include <stdlib.h>

#define ORDER_TOLERANCE 1e-9

typedef struct {
    Values values;
    size_t count;
} TrialRun;

/* The counts leave a thread, a warp, a block and a chunk of the sort partly filled. */
static const TrialRun runs[] = {
    {VALUES_SPECIAL, SPECIAL_COMBINATIONS},
    {VALUES_WEIGHTS, 1},
    {VALUES_WEIGHTS, 31},
    {VALUES_WEIGHTS, 257},
    {VALUES_BITS, 4099},
    {VALUES_HALVES, ALL_HALVES},
    {VALUES_WEIGHTS, 131073},
};

static size_t run_count(const Trial *trial)
{
    return COUNT_OF(runs) - trial->checker->quick;
}

static size_t inputs_of(StepForm form)
{
    return form == STEP_ONE_TERM                                                     ? 1
           : form == STEP_TWO_TERMS || form == STEP_MASK || form == STEP_TWO_OF_FOUR ? 2
                                                                                     : 3;
}

static void compare_counted(Trial *trial, const char *what, const TrialArray *out, const TrialArray *in,
                            size_t input_count)
{
    NonFiniteCounts got = {0}, wanted = {0};
    Error ignored;
    portable_backend.finish(trial->cpu_lane, &wanted, &ignored);
    if (!trial_fetch(trial, out, &got))
        return;
    trial_compare(trial, what, out, NULL, in, input_count);
    if (memcmp(&got, &wanted, sizeof got) != 0)
        trial_problem(trial,
                      "it counts %" PRIu64 " NaN, %" PRIu64 " Inf and %" PRIu64 " overflows, not %" PRIu64
                      ", %" PRIu64 " and %" PRIu64,
                      got.nan, got.inf, got.overflow, wanted.nan, wanted.inf, wanted.overflow);
}

static void try_form(Trial *trial, StepForm form, const Dtype from[MAX_TERMS], Dtype to, TrialRun run)
{
    size_t count = form == STEP_TWO_OF_FOUR ? run.count + -run.count % 4 : run.count;
    trial_begin_run(trial, run.values, count);
    TrialArray in[MAX_TERMS] = {0};
    for (unsigned k = 0; k < inputs_of(form); k++)
        in[k] = trial_input(trial, from[k], count, run.values, k);
    TrialArray out = trial_output(trial, to, count);
    step_form_queue(trial->backend, trial->lane, form, count,
                    (View[]){in[0].device, in[1].device, in[2].device}, out.device);
    step_form_queue(&portable_backend, trial->cpu_lane, form, count,
                    (View[]){in[0].host, in[1].host, in[2].host}, out.wanted);
    compare_counted(trial, "values", &out, in, inputs_of(form));
}

/* After each dtype by itself, the inputs have three different ones. */
static void try_pair(Trial *trial, StepForm form, size_t from, size_t to)
{
    Dtype dtypes[MAX_TERMS];
    char names[48] = "";
    for (size_t k = 0; k < MAX_TERMS; k++) {
        dtypes[k] = computed_dtypes[from < COMPUTED_DTYPES ? from : (to + 1 + k) % COMPUTED_DTYPES];
        if (k == 0 || (from == COMPUTED_DTYPES && k < inputs_of(form)))
            append(names, sizeof names, "%s%s", k ? ", " : "", dtype_name(dtypes[k]));
    }
    trial_begin(trial, "%s to %s", names, dtype_name(computed_dtypes[to]));
    for (size_t i = 0; i < run_count(trial) && !trial->broken; i++)
        try_form(trial, form, dtypes, computed_dtypes[to], runs[i]);
    trial_end(trial);
}

/* One form of each kernel. F64 has a kernel of its own for weighted sums. */
static void try_largest(Trial *trial, StepForm form)
{
    if (form != STEP_CLIP && form != STEP_ONE_TERM && form != STEP_TWO_TERMS && form != STEP_CHANGES &&
        form != STEP_MASK && form != STEP_FORMULA + FORMULA_DARE)
        return;
    Dtype to = form == STEP_ONE_TERM ? DTYPE_F64 : DTYPE_F16;
    trial_begin(trial, "F16 to %s, on the largest grid", dtype_name(to));
    try_form(trial, form, (Dtype[]){DTYPE_F16, DTYPE_F16, DTYPE_F16}, to,
             (TrialRun){VALUES_BITS, LARGEST_COUNT});
    trial_end(trial);
}

void check_form(Checker *checker, size_t form)
{
    Trial trial;
    if (!trial_open(&trial, checker))
        return;
    for (size_t from = 0; from < COMPUTED_DTYPES + (inputs_of((StepForm)form) > 1); from++)
        for (size_t to = 0; to < COMPUTED_DTYPES && !trial.broken; to++)
            try_pair(&trial, (StepForm)form, from, to);
    if (!checker->quick && !trial.broken)
        try_largest(&trial, (StepForm)form);
    trial_close(&trial);
}

static void try_encoding(Trial *trial, const Encoding *encoding, unsigned form, Dtype dtype, TrialRun run)
{
    trial_begin_run(trial, run.values, run.count);
    TrialArray in = trial_input(trial, dtype, run.count, run.values, 0),
               bits = trial_input(trial, DTYPE_F64, run.count, VALUES_BITS, 1),
               scratch = trial_output(trial, DTYPE_F32, run.count),
               out = trial_output(trial, DTYPE_U8, 12 * run.count + 1);
    codec_form_queue(
        trial->backend, trial->lane, encoding, form,
        (CodecArrays){run.count, in.device, bits.device.data, out.device.data, scratch.device.data});
    codec_form_queue(&portable_backend, trial->cpu_lane, encoding, form,
                     (CodecArrays){run.count, in.host, bits.host.data, out.wanted.data, scratch.wanted.data});
    compare_counted(trial, "bytes of values, scales and codes", &out, NULL, 0);
    if (!trial->broken)
        trial_fetch(trial, &scratch, NULL); /* for its guard bytes */
}

/* The forms take the dtypes by turns. The last run has more pieces than a block has threads. */
void check_encodings(Checker *checker, size_t unused)
{
    (void)unused;
    static const TrialRun pieces[] = {{VALUES_SPECIAL, CODEC_PIECE},
                                      {VALUES_EQUAL, CODEC_PIECE},
                                      {VALUES_BITS, 768},
                                      {VALUES_WEIGHTS, 1280},
                                      {VALUES_WEIGHTS, 66304}};
    Trial trial;
    if (!trial_open(&trial, checker))
        return;
    for (const Encoding *encoding = ENCODINGS; encoding < ENCODINGS + ENCODING_COUNT && !trial.broken;
         encoding++) {
        trial_begin(&trial, "%s", encoding->name);
        for (unsigned form = 0; form < CODEC_FORMS; form++)
            for (size_t i = 0;
                 i < COUNT_OF(pieces) - (checker->quick || form != CODEC_LONG_RUNS) && !trial.broken; i++)
                try_encoding(&trial, encoding, form, computed_dtypes[(form + i) % COMPUTED_DTYPES],
                             pieces[i]);
        trial_end(&trial);
    }
    trial_close(&trial);
}

/* Back ends add in different orders, so a sum may be off by a little of `scale`. */
static void compare_sum(Trial *trial, const char *what, double got, double wanted, double scale)
{
    if (got != wanted && !(isfinite(scale) && fabs(got - wanted) <= ORDER_TOLERANCE * scale))
        trial_problem(trial, "%s: got %s, wanted %s", what, bits_label((View){&got, DTYPE_F64}, 0).text,
                      bits_label((View){&wanted, DTYPE_F64}, 0).text);
}

static void compare_moments(Trial *trial, const Moments *got, const Moments *wanted)
{
    Moments moved = {.count = 1, .pivot = wanted->pivot};
    moments_add(&moved, got); /* which brings it to the same pivot */
    compare_sum(trial, "finite values", (double)got->count, (double)wanted->count, 0);
    compare_sum(trial, "zeros", (double)got->zeros, (double)wanted->zeros, 0);
    compare_sum(trial, "NaNs", (double)got->nan, (double)wanted->nan, 0);
    compare_sum(trial, "infinities", (double)got->inf, (double)wanted->inf, 0);
    compare_sum(trial, "least", got->least, wanted->least, 0);
    compare_sum(trial, "most", got->most, wanted->most, 0);
    /* Random patterns of F64 overflow these. */
    if (!isfinite(wanted->squares))
        return;
    double squares = MAX(got->squares, wanted->squares);
    compare_sum(trial, "sum", moved.sum, wanted->sum, sqrt(squares * (double)wanted->count));
    compare_sum(trial, "squares", moved.squares, wanted->squares, squares);
}

static void try_sums(Trial *trial, Dtype dtype, int inputs, TrialRun run)
{
    trial_begin_run(trial, run.values, run.count);
    Reduce step = {.count = run.count, .inputs = inputs}, on_host = step;
    for (int k = 0; k < inputs; k++) {
        TrialArray in = trial_input(trial, dtype, run.count, run.values, (unsigned)k);
        step.in[k] = in.device;
        on_host.in[k] = in.host;
    }
    Error error;
    if (inputs == 1) {
        Moments got = {0}, wanted = {0};
        portable_kernels.describe(&on_host, 0, &wanted);
        if (trial_ran(trial, trial->backend->describe(trial->lane, &step, &got, &error), &error))
            compare_moments(trial, &got, &wanted);
        return;
    }
    Distances got = {0}, wanted = {0};
    portable_kernels.compare(&on_host, 0, &wanted);
    if (!trial_ran(trial, trial->backend->compare(trial->lane, &step, &got, &error), &error))
        return;
    compare_sum(trial, "places skipped", (double)got.skipped, (double)wanted.skipped, 0);
    for (int k = 0; k < MAX_COMPARED; k++)
        compare_sum(trial, "squares", got.squares[k], wanted.squares[k], wanted.squares[k]);
    for (int pair = 0; pair < MAX_PAIRS; pair++)
        compare_sum(trial, "distance", got.between[pair], wanted.between[pair], wanted.between[pair]);
}

void check_sums(Checker *checker, size_t unused)
{
    (void)unused;
    Trial trial;
    if (!trial_open(&trial, checker))
        return;
    for (const Dtype *dtype = computed_dtypes; dtype < computed_dtypes + COMPUTED_DTYPES; dtype++) {
        for (int inputs = 1; inputs <= MAX_COMPARED && !trial.broken; inputs++) {
            trial_begin(&trial, "%d input%s of %s", inputs, PLURAL(inputs), dtype_name(*dtype));
            for (size_t i = 0; i < run_count(&trial) && !trial.broken; i++)
                try_sums(&trial, *dtype, inputs, runs[i]);
            if (!checker->quick && !trial.broken && *dtype == DTYPE_F16 && inputs <= 2)
                try_sums(&trial, *dtype, inputs, (TrialRun){VALUES_BITS, LARGEST_COUNT});
            trial_end(&trial);
        }
    }
    trial_close(&trial);
}

/* Sorting, moving by rank, and selecting a threshold, which must all agree with the portable code exactly. */

static const Values kinds[] = {VALUES_BITS, VALUES_WEIGHTS, VALUES_EQUAL, VALUES_SORTED};

/* The last is past one group of the sort, and long enough for a selection to start from a sample. */
static const size_t counts[] = {1, 31, 257, 4099, 131073};

static void try_moves(Trial *trial, const TrialArray *ranks, Dtype dtype)
{
    TrialArray in = trial_input(trial, dtype, ranks->count, VALUES_BITS, 1);
    TrialArray out = trial_output(trial, dtype, ranks->count);
    for (int back = 0; back < 2; back++) {
        Move step = {in.count, dtype_size(dtype), in.device.data, out.device.data, ranks->device.data, back};
        trial->backend->move(trial->lane, &step);
        cpu_move(trial->cpu_lane,
                 &(Move){in.count, step.size, in.host.data, out.wanted.data, ranks->host.data, back});
        if (!trial_fetch(trial, &out, NULL))
            return;
        trial_compare(trial, back ? "values moved back" : "moved values", &out, NULL, NULL, 0);
    }
}

static void sort_both(Trial *trial, const TrialArray *keys, const Buffer *scratch, const Buffer *cpu_scratch)
{
    size_t count = keys->count;
    Dtype dtype = keys->host.dtype == DTYPE_F64 ? DTYPE_F32 : keys->host.dtype;
    TrialArray ranks = trial_output(trial, DTYPE_U32, count), sorted = trial_output(trial, dtype, count);
    trial->backend->sort(trial->lane, &(Sort){count, keys->device, ranks.device.data, NULL, scratch->device});
    trial->backend->sort(trial->lane,
                         &(Sort){count, keys->device, NULL, sorted.device.data, scratch->device});
    cpu_sort(trial->cpu_lane, &(Sort){count, keys->host, ranks.wanted.data, NULL, cpu_scratch->host});
    cpu_sort(trial->cpu_lane, &(Sort){count, keys->host, NULL, sorted.wanted.data, cpu_scratch->host});
    if (!trial_fetch(trial, &ranks, NULL) || !trial_fetch(trial, &sorted, NULL))
        return;
    trial_compare(trial, "ranks", &ranks, NULL, keys, 1);
    trial_compare(trial, "sorted values", &sorted, NULL, NULL, 0);
    /* Wrong ranks could point anywhere. */
    if (!trial->problems.count)
        try_moves(trial, &ranks, dtype);
}

static void try_sort(Trial *trial, Dtype dtype, Values values, size_t count)
{
    trial_begin_run(trial, values, count);
    const Backend *backend = trial->backend;
    Buffer scratch = {0}, cpu_scratch = {0};
    Error error;
    bool ok = backend->scratch_alloc(trial->lane, backend->sort_bytes(count, dtype), &scratch, &error) &&
              portable_backend.scratch_alloc(trial->cpu_lane, cpu_sort_bytes(count, dtype) + 1, &cpu_scratch,
                                             &error);
    if (trial_ran(trial, ok, &error)) {
        TrialArray keys = trial_input(trial, dtype, count, values, 0);
        sort_both(trial, &keys, &scratch, &cpu_scratch);
    }
    backend->buffer_free(trial->lane, &scratch);
    portable_backend.buffer_free(trial->cpu_lane, &cpu_scratch);
}

static void select_both(Trial *trial, const TrialArray *in, const TrialArray *minus, size_t rank)
{
    float got, wanted;
    Cut got_cut, wanted_cut;
    Error error;
    size_t count = in->count;
    bool ok =
        select_magnitude(trial->backend, trial->lane, in->device, minus->device, count, rank, &got, &error) &&
        select_magnitude(&portable_backend, trial->cpu_lane, in->host, minus->host, count, rank, &wanted,
                         &error) &&
        select_lowest(trial->backend, trial->lane, in->device, count, rank + 1, &got_cut, &error) &&
        select_lowest(&portable_backend, trial->cpu_lane, in->host, count, rank + 1, &wanted_cut, &error);
    if (!trial_ran(trial, ok, &error))
        return;
    if (bits_of_float(got) != bits_of_float(wanted))
        trial_problem(trial, "the difference of rank %zu: got %s, wanted %s", rank,
                      bits_label((View){&got, DTYPE_F32}, 0).text,
                      bits_label((View){&wanted, DTYPE_F32}, 0).text);
    if (got_cut.key != wanted_cut.key || got_cut.ties_end != wanted_cut.ties_end)
        trial_problem(trial, "the lowest %zu: got key 0x%08X with ties up to %zu, wanted 0x%08X and %zu",
                      rank + 1, got_cut.key, got_cut.ties_end, wanted_cut.key, wanted_cut.ties_end);
}

static void try_selection(Trial *trial, Dtype dtype, Values values, size_t count)
{
    trial_begin_run(trial, values, count);
    TrialArray in = trial_input(trial, dtype, count, values, 0),
               minus = trial_input(trial, dtype, count, values, 1);
    const size_t ranks[] = {count * 3 / 10, 0, count - 1};
    for (size_t i = 0; i < (count == LARGEST_COUNT ? 1 : COUNT_OF(ranks)) && !trial->broken; i++)
        select_both(trial, &in, &minus, ranks[i]);
}

static void try_every_input(Checker *checker,
                            void (*try_one)(Trial *trial, Dtype dtype, Values values, size_t count))
{
    Trial trial;
    if (!trial_open(&trial, checker))
        return;
    for (const Dtype *dtype = computed_dtypes; dtype < computed_dtypes + COMPUTED_DTYPES && !trial.broken;
         dtype++) {
        trial_begin(&trial, "keys of %s", dtype_name(*dtype));
        for (size_t kind = 0; kind < COUNT_OF(kinds); kind++)
            for (size_t i = 0; i < COUNT_OF(counts) - (checker->quick && kind > 0) && !trial.broken; i++)
                try_one(&trial, *dtype, kinds[kind], counts[i]);
        if (!checker->quick && !trial.broken && *dtype == DTYPE_F16)
            try_one(&trial, *dtype, VALUES_WEIGHTS, LARGEST_COUNT);
        trial_end(&trial);
    }
    trial_close(&trial);
}

void check_sorting(Checker *checker, size_t unused)
{
    (void)unused;
    try_every_input(checker, try_sort);
}

void check_selection(Checker *checker, size_t unused)
{
    (void)unused;
    try_every_input(checker, try_selection);
}

/* cuBLAS's products against sums in F64, and cuFFT's filters against the CPU's. */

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
    double *limits = xcalloc(out.count, sizeof *limits);
    char what[96] = "";
    Error error;
    for (int added = 0; added < 2; added++) {
        step.accumulate = on_host.accumulate = added;
        bool ok = trial->backend->multiply(trial->lane, &step, &error);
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
    double *limits = xcalloc(count, sizeof *limits);
    for (size_t i = 0; i < count; i++)
        limits[i] = FILTER_TOLERANCE;
    Error error;
    bool ok =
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
