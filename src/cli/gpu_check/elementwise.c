/* The element-wise kernels, which must give the portable code's bits, and the sums over elements. */
#include "cli/gpu_check/trial.h"

#include "compute/reduce.h"
#include "compute/self_test.h"

#include <inttypes.h>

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
    Tally got = {0}, wanted = {0};
    Error ignored;
    portable_backend.finish(trial->cpu_lane, &wanted, &ignored);
    if (!trial_fetch(trial, &out, &got))
        return;
    trial_compare(trial, "values", &out, NULL, in, inputs_of(form));
    if (memcmp(&got, &wanted, sizeof got) != 0)
        trial_problem(trial,
                      "it counts %" PRIu64 " NaN, %" PRIu64 " Inf and %" PRIu64 " overflows, not %" PRIu64
                      ", %" PRIu64 " and %" PRIu64,
                      got.nan, got.inf, got.overflow, wanted.nan, wanted.inf, wanted.overflow);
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
    if (form != STEP_CLIP && form != STEP_ONE_TERM && form != STEP_TWO_TERMS && form != STEP_MASK &&
        form != STEP_FORMULA + FORMULA_DARE)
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
    double squares = GREATER(got->squares, wanted->squares);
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
