#include "compute/select.h"

#include "compute/element.h"

#include <stdlib.h>

#define ALL_KEYS (UINT32_C(1) << 31)

enum {
    SAMPLE = 8192,
    SAMPLE_MARGIN = 4 * 46, /* standard deviations of a rank in the sample, at their widest */
    SAMPLE_BINS = 8192,
    MIN_BINS = 256
};

typedef struct {
    const Backend *backend;
    Lane *lane;
    Histogram step;
    Counts *counts;
    size_t passed, tied; /* keys before and in the bin that was last found */
} Search;

static bool count_keys(Search *search, uint32_t bins, Error *error)
{
    Histogram *step = &search->step;
    for (step->shift = 0; (step->width - 1) >> step->shift >= bins;)
        step->shift++;
    memset(search->counts, 0, counts_bytes(step));
    return search->backend->histogram(search->lane, step, search->counts, error);
}

/* Where the bin starts that holds the key of this rank; -1 if that key lies outside the bins. */
static int64_t find_bin(Search *search, size_t rank)
{
    size_t passed = search->counts->below;
    for (uint32_t bin = 0; passed <= rank && bin < histogram_bins(&search->step); bin++)
        if ((passed += search->counts->bins[bin]) > rank) {
            search->tied = search->counts->bins[bin];
            search->passed = passed - search->tied;
            return search->step.low + (bin << search->step.shift);
        }
    return -1;
}

/* Narrows the range to a few hundredths of the keys, so that a pass has few to count. */
static bool guess_range(Search *search, size_t rank, Error *error)
{
    Histogram *step = &search->step;
    size_t count = step->count, middle = rank * SAMPLE / count;
    step->stride = (count / SAMPLE - 1) | 1;
    step->count = SAMPLE;
    if (!count_keys(search, SAMPLE_BINS, error))
        return false;
    uint32_t low = (uint32_t)find_bin(search, middle - LESSER(middle, SAMPLE_MARGIN));
    uint32_t high =
        (uint32_t)find_bin(search, LESSER(middle + SAMPLE_MARGIN, SAMPLE - 1)) + (1U << step->shift);
    step->low = middle < SAMPLE_MARGIN ? 0 : low;
    step->width = (middle + SAMPLE_MARGIN < SAMPLE ? high : ALL_KEYS) - step->low;
    step->count = count;
    step->stride = 1;
    return true;
}

/* A device that miscounts must end the search, which could otherwise go on for ever. */
static bool fail_as_miscounted(Error *error)
{
    error_set(error, ERROR_DEVICE, "the device lost count of a tensor's values");
    return false;
}

static bool narrow_to_key(Search *search, size_t rank, Error *error)
{
    Histogram *step = &search->step;
    /* Only a range that was guessed can miss the key. */
    for (bool guessed = step->width != ALL_KEYS;
         count_keys(search, (uint32_t)CLAMP(step->count / 8, MIN_BINS, MAX_KEY_BINS), error);
         guessed = false) {
        int64_t start = find_bin(search, rank);
        if (start < 0 && !guessed)
            return fail_as_miscounted(error);
        step->low = start < 0 ? 0 : (uint32_t)start;
        step->width = start < 0 ? ALL_KEYS : 1U << step->shift;
        /* Differences of 16-bit weights end in zeros, so a bin mostly holds one key alone. */
        if (start >= 0 && (search->counts->seen_bits & (step->width - 1)) == 0)
            return true;
    }
    return false;
}

static bool find_key(Search *search, size_t rank, Error *error)
{
    search->step.stride = 1;
    search->step.width = ALL_KEYS;
    return ((search->counts = malloc(sizeof(Counts))) || fail_memory(error)) &&
           (search->step.count < (size_t)8 * SAMPLE || guess_range(search, rank, error)) &&
           narrow_to_key(search, rank, error);
}

bool select_magnitude(const Backend *backend, Lane *lane, View in, View minus, size_t count, size_t rank,
                      float *magnitude, Error *error)
{
    Search search = {backend, lane, .step = {.count = count, .in = in, .minus = minus}};
    bool ok = find_key(&search, rank, error);
    *magnitude = float_of_bits(search.step.low);
    free(search.counts);
    return ok;
}

/* Halves the range that holds the last tie wanted, which takes one more pass at most. */
static bool find_ties_end(Search *search, size_t wanted, size_t *end, Error *error)
{
    Histogram *step = &search->step;
    View in = step->in;
    size_t start = 0, length = step->count, tied = search->tied;
    for (step->width = 1; wanted > 0 && wanted < tied;) {
        if (tied > length)
            return fail_as_miscounted(error);
        step->in.data = (char *)in.data + start * dtype_size(in.dtype);
        step->count = length / 2;
        if (!count_keys(search, 1, error))
            return false;
        size_t found = search->counts->bins[0];
        bool beyond = found <= wanted;
        start += beyond ? step->count : 0;
        length = beyond ? length - step->count : step->count;
        wanted -= beyond ? found : 0;
        tied = beyond ? tied - found : found;
    }
    *end = wanted ? start + length : start;
    return true;
}

bool select_lowest(const Backend *backend, Lane *lane, View in, size_t count, size_t lowest, Cut *cut,
                   Error *error)
{
    Search search = {backend, lane, .step = {.count = count, .in = in}};
    *cut = (Cut){0};
    bool ok = lowest == 0 || (find_key(&search, lowest - 1, error) &&
                              find_ties_end(&search, lowest - search.passed, &cut->ties_end, error));
    cut->key = search.step.low;
    free(search.counts);
    return ok;
}
