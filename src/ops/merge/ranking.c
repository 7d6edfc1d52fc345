/* The methods that rank a tensor's values, and so see all of it at once. */
#include "compute/select.h"
#include "ops/merge/formulas.h"

#include <math.h>

static bool run_ties(const Stage *stage, const Chunk *chunk, Error *error)
{
    double count = (double)chunk->count, rank = floor((1 - merging_of(stage)->beta) * count);
    size_t index = (size_t)CLAMP(rank, 1, count) - 1;
    Formula formula = {.kind = FORMULA_TIES};
    View in[MAX_TERMS];
    return chunk_sources(chunk, MAX_TERMS, in, error) &&
           select_magnitude(chunk->backend, chunk->lane, in[0], in[2], chunk->count, index, &formula.of_a,
                            error) &&
           select_magnitude(chunk->backend, chunk->lane, in[1], in[2], chunk->count, index, &formula.of_b,
                            error) &&
           method_run_formula(stage, chunk, formula, error);
}

/* The scratch memory of a method that sorts. What lies around a sorted tensor is worked on a piece at a time,
 * which spares a second array of its size. */
typedef struct {
    size_t piece_count;
    size_t sorted, work, size; /* the ranks are at 0; `work` serves the sort, and then holds the piece */
} Scratch;

static Scratch scratch_for(const Merging *merging, const Backend *backend, size_t sorted_size)
{
    Scratch scratch = {.piece_count = LESSER(merging->count, backend->chunk_bytes / 2),
                       .sorted = buffer_aligned(merging->count * sizeof(uint32_t))};
    scratch.work = scratch.sorted + buffer_aligned((merging->count + 2) * sorted_size);
    scratch.size = scratch.work + scratch.piece_count * sorted_size;
    return scratch;
}

static Scratch scratch_for_top_k(const Merging *merging, const Backend *backend)
{
    Scratch scratch = scratch_for(merging, backend, dtype_size(merging->dtypes[0]));
    for (int k = 0; k < 2; k++)
        scratch.size =
            GREATER(scratch.size, scratch.work + backend->sort_bytes(merging->count, merging->dtypes[k]));
    return scratch;
}

/* Its one sort is over before there is anything sorted, and so may use that room too. */
static Scratch scratch_for_crossover(const Merging *merging, const Backend *backend)
{
    Scratch scratch = scratch_for(merging, backend, sizeof(float));
    scratch.size =
        GREATER(scratch.size, scratch.sorted + backend->sort_bytes(merging->count, merging->dtypes[2]));
    return scratch;
}

static size_t top_k_bytes(const Stage *stage, const Backend *backend)
{
    return scratch_for_top_k(merging_of(stage), backend).size;
}

static size_t crossover_bytes(const Stage *stage, const Backend *backend)
{
    return scratch_for_crossover(merging_of(stage), backend).size;
}

/* The magnitude of A's at a share of its values, where rank 0 is below everything. */
static bool find_bound(const Chunk *chunk, View a, double share, float *bound, Error *error)
{
    size_t rank = LESSER((size_t)nearbyint(share * (double)chunk->count), chunk->count);
    *bound = -1;
    return rank == 0 ||
           select_magnitude(chunk->backend, chunk->lane, a, (View){0}, chunk->count, rank - 1, bound, error);
}

/* The band starts at beta and is alpha wide, on a circle. */
static bool find_band(const Merging *merging, const Chunk *chunk, View a, Formula *formula, Error *error)
{
    double width = fmin(fabs(merging->alpha), 1), start = merging->beta + fmin(merging->alpha, 0);
    start = fmod(start >= 0 ? start : 1 + start - trunc(start), 1);
    bool wraps = width + start > 1;
    formula->alpha = wraps ? -1 : 1;
    return find_bound(chunk, a, wraps ? width + start - 1 : start, &formula->of_a, error) &&
           find_bound(chunk, a, wraps ? start : width + start, &formula->of_b, error);
}

static bool run_top_k(const Stage *stage, const Chunk *chunk, Error *error)
{
    const Backend *backend = chunk->backend;
    Formula formula = {.kind = FORMULA_BAND, .tallied = chunk->last};
    View in[2];
    if (!chunk_sources(chunk, 2, in, error) || !find_band(merging_of(stage), chunk, in[0], &formula, error))
        return false;
    Scratch scratch = scratch_for_top_k(merging_of(stage), backend);
    uint32_t *ranks = (uint32_t *)chunk->scratch;
    char *sorted = chunk->scratch + scratch.sorted, *work = chunk->scratch + scratch.work;
    Dtype dtype = in[0].dtype == DTYPE_F64 ? DTYPE_F32 : in[0].dtype;

    backend->sort(chunk->lane, &(Sort){chunk->count, in[0], .sorted = sorted, .scratch = work});
    backend->sort(chunk->lane, &(Sort){chunk->count, in[1], ranks, .scratch = work});
    for (size_t first = 0; first < chunk->count; first += formula.count) {
        formula.count = LESSER(chunk->count - first, scratch.piece_count);
        backend->move(chunk->lane,
                      &(Move){formula.count, dtype_size(dtype), sorted, work, ranks + first, true});
        formula.in[0] = view_from(in[0], first);
        formula.in[1] = formula.in[2] = (View){work, dtype};
        formula.out = view_from(chunk->target, first);
        backend->formula(chunk->lane, &formula);
    }
    return true;
}

/* Mixing two spectra is adding the filtered difference to the first, which takes half the transforms. */
static bool run_crossover(const Stage *stage, const Chunk *chunk, Error *error)
{
    const Backend *backend = chunk->backend;
    const Merging *merging = merging_of(stage);
    View in[MAX_TERMS];
    if (!chunk_sources(chunk, MAX_TERMS, in, error))
        return false;
    Scratch scratch = scratch_for_crossover(merging, backend);
    uint32_t *ranks = (uint32_t *)chunk->scratch;
    float *signal = (float *)(chunk->scratch + scratch.sorted);
    View piece = {chunk->scratch + scratch.work, DTYPE_F32};

    backend->sort(chunk->lane, &(Sort){chunk->count, in[2], ranks, .scratch = signal});
    for (size_t first = 0, count; first < chunk->count; first += count) {
        count = LESSER(chunk->count - first, scratch.piece_count);
        backend->combine(chunk->lane,
                         &(Combine){count, 2, .in = {view_from(in[1], first), view_from(in[0], first)},
                                    .out = piece, .weight = {1, -1}});
        backend->move(chunk->lane, &(Move){count, sizeof(float), piece.data, signal, ranks + first, false});
    }
    if (!backend->filter(chunk->lane, &(Filter){chunk->count, signal, merging->alpha, merging->beta}, error))
        return false;
    for (size_t first = 0, count; first < chunk->count; first += count) {
        count = LESSER(chunk->count - first, scratch.piece_count);
        backend->move(chunk->lane, &(Move){count, sizeof(float), signal, piece.data, ranks + first, true});
        backend->combine(chunk->lane, &(Combine){count, 2, .in = {view_from(in[0], first), piece},
                                                 .out = view_from(chunk->target, first), .weight = {1, 1},
                                                 .tallied = chunk->last});
    }
    return true;
}

const Stage stage_ties = {.run = run_ties, .nanoseconds = 2, .reach = REACH_WHOLE};
const Stage stage_top_k = {.run = run_top_k, .nanoseconds = 9, .reach = REACH_WHOLE, .scratch = top_k_bytes};
const Stage stage_crossover = {.run = run_crossover,
                               .nanoseconds = 39,
                               .reach = REACH_WHOLE,
                               .scratch = crossover_bytes,
                               .filters = true};
