#include "compute/select.h"

#include "base/memory.h"
#include "compute/element.h"

#include <stdlib.h>

#define ALL_KEYS (UINT32_C(1) << 31)

enum {
    SAMPLE = 8192,
    SAMPLE_MARGIN = 4 * 46, /* standard deviations of a rank in the sample, at their widest */
    SAMPLE_BINS = 8192,
    MIN_BINS = 256
};

static void start_pass(Selection *selection, uint32_t low, uint32_t width, size_t stride)
{
    Histogram *step = &selection->step;
    *step = (Histogram){.stride = stride, .low = low, .width = width};
    size_t bins = stride > 1 ? SAMPLE_BINS : CLAMP(selection->count / 8, MIN_BINS, MAX_KEY_BINS);
    while ((width - 1) >> step->shift >= bins)
        step->shift++;
    memset(&selection->counts, 0, counts_bytes(step));
}

/* The first pass over many values counts only a sample. */
void selection_start(Selection *selection, size_t count, size_t rank)
{
    selection->count = count;
    selection->rank = rank;
    selection->guessed = selection->found = false;
    start_pass(selection, 0, ALL_KEYS, count < (size_t)8 * SAMPLE ? 1 : (count / SAMPLE - 1) | 1);
}

static View skipping(View view, size_t count)
{
    return view.data ? (View){(char *)view.data + count * dtype_size(view.dtype), view.dtype} : view;
}

bool selection_add(Selection *selection, const Backend *backend, Lane *lane, View in, View minus,
                   size_t first, size_t count, Error *error)
{
    Histogram step = selection->step;
    size_t from = (first + step.stride - 1) / step.stride,
           to = (first + count + step.stride - 1) / step.stride;
    to = step.stride > 1 ? MIN(to, SAMPLE) : to;
    if (from >= to)
        return true;
    step.count = to - from;
    step.in = skipping(in, from * step.stride - first);
    step.minus = skipping(minus, from * step.stride - first);
    return backend->histogram(lane, &step, &selection->counts, error);
}

/* Where the bin starts that holds the key of this rank; -1 if that key lies outside the bins. */
static int64_t find_bin(Selection *selection, size_t rank)
{
    size_t passed = selection->counts.below;
    for (uint32_t bin = 0; passed <= rank && bin < histogram_bins(&selection->step); bin++)
        if ((passed += selection->counts.bins[bin]) > rank) {
            selection->tied = selection->counts.bins[bin];
            selection->passed = passed - selection->tied;
            return selection->step.low + (bin << selection->step.shift);
        }
    return -1;
}

/* Narrows the range to a few hundredths of the keys, so that a pass has few to count. */
static void guess_range(Selection *selection)
{
    size_t middle = selection->rank * SAMPLE / selection->count;
    uint32_t low = middle < SAMPLE_MARGIN ? 0 : (uint32_t)find_bin(selection, middle - SAMPLE_MARGIN);
    uint32_t high = middle + SAMPLE_MARGIN < SAMPLE ? (uint32_t)find_bin(selection, middle + SAMPLE_MARGIN) +
                                                          (1U << selection->step.shift)
                                                    : ALL_KEYS;
    selection->guessed = true;
    start_pass(selection, low, high - low, 1);
}

/* A device that miscounts must end the search, which could otherwise go on for ever. */
static bool fail_as_miscounted(Error *error)
{
    error_set(error, ERROR_DEVICE, "the device lost count of a tensor's values");
    return false;
}

bool selection_end_pass(Selection *selection, Error *error)
{
    if (selection->step.stride > 1) {
        guess_range(selection);
        return true;
    }
    int64_t start = find_bin(selection, selection->rank);
    /* Only a range that was guessed can miss the key. */
    if (start < 0 && !selection->guessed)
        return fail_as_miscounted(error);
    uint32_t width = start < 0 ? ALL_KEYS : 1U << selection->step.shift;
    selection->guessed = false;
    /* Differences of 16-bit weights end in zeros, so a bin mostly holds one key alone. */
    selection->found = start >= 0 && (selection->counts.seen_bits & (width - 1)) == 0;
    if (selection->found)
        selection->step.low = (uint32_t)start;
    else
        start_pass(selection, start < 0 ? 0 : (uint32_t)start, width, 1);
    return true;
}

/* To be freed; NULL after a failure. */
static Selection *find_key(const Backend *backend, Lane *lane, View in, View minus, size_t count, size_t rank,
                           Error *error)
{
    Selection *selection = must_have(malloc(sizeof *selection));
    for (selection_start(selection, count, rank); !selection->found;) {
        if (!selection_add(selection, backend, lane, in, minus, 0, count, error) ||
            !selection_end_pass(selection, error)) {
            free(selection);
            return NULL;
        }
    }
    return selection;
}

bool select_magnitude(const Backend *backend, Lane *lane, View in, View minus, size_t count, size_t rank,
                      float *magnitude, Error *error)
{
    Selection *selection = find_key(backend, lane, in, minus, count, rank, error);
    if (!selection)
        return false;
    *magnitude = float_of_bits(selection->step.low);
    free(selection);
    return true;
}

/* Halves the range that holds the last tie wanted, which takes one more pass at most. */
static bool find_ties_end(Selection *selection, const Backend *backend, Lane *lane, View in, size_t wanted,
                          size_t *end, Error *error)
{
    size_t start = 0, length = selection->count, tied = selection->tied;
    while (wanted > 0 && wanted < tied) {
        if (tied > length)
            return fail_as_miscounted(error);
        size_t half = length / 2;
        start_pass(selection, selection->step.low, 1, 1);
        if (!selection_add(selection, backend, lane, skipping(in, start), (View){0}, start, half, error))
            return false;
        size_t found = selection->counts.bins[0];
        bool beyond = found <= wanted;
        start += beyond ? half : 0;
        length = beyond ? length - half : half;
        wanted -= beyond ? found : 0;
        tied = beyond ? tied - found : found;
    }
    *end = wanted ? start + length : start;
    return true;
}

bool select_lowest(const Backend *backend, Lane *lane, View in, size_t count, size_t lowest, Cut *cut,
                   Error *error)
{
    *cut = (Cut){0};
    if (lowest == 0)
        return true;
    Selection *selection = find_key(backend, lane, in, (View){0}, count, lowest - 1, error);
    if (!selection)
        return false;
    cut->key = selection->step.low;
    bool ok = find_ties_end(selection, backend, lane, in, lowest - selection->passed, &cut->ties_end, error);
    free(selection);
    return ok;
}
