/* Sorting, moving by rank, and selecting a threshold, which must all agree with the portable code exactly. */
#include "cli/gpu_check/trial.h"

#include "compute/element.h"
#include "compute/select.h"
#include "compute/self_test.h"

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
