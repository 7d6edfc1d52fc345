#include "ops/thin/mask.h"

#include "compute/select.h"

enum {
    MASKING_BUDGET = 200 << 20
};

uint64_t mask_share(uint64_t count, double share)
{
    return (uint64_t)((double)count * share);
}

/* In pieces that are still in the cache when they are measured. */
static bool mask_range(const Chunk *chunk, Mask all, size_t first, size_t end, Error *error)
{
    Distances distances = {0};
    Moments moments = {0};
    for (Mask step = all; first < end; first += step.count) {
        step.count = LESSER(end - first, chunk->backend->chunk_bytes / 2);
        step.value = view_from(all.value, first);
        step.score = view_from(all.score, first);
        step.out = view_from(all.out, first);
        chunk->backend->mask(chunk->lane, &step);
        if (!(chunk->backend->compare(chunk->lane, &(Reduce){step.count, 2, {step.value, step.out}},
                                      &distances, error) &&
              chunk->backend->describe(chunk->lane, &(Reduce){step.count, 1, {step.out}}, &moments, error)))
            return false;
    }
    effect_add(
        chunk->effect,
        &(Effect){.before = distances.squares[0], .change = distances.between[0], .zeros = moments.zeros});
    return true;
}

static bool run(const Stage *stage, const Chunk *chunk, Error *error)
{
    const MaskStage *own = (const MaskStage *)stage;
    Mask step = {.value = chunk->value,
                 .out = chunk->target,
                 .two_of_four = own->two_of_four,
                 .gain = own->gain,
                 .tallied = chunk->last};
    if (!step.value.data && !chunk_source(chunk, 0, &step.value, error))
        return false;
    step.score = step.value;
    if (own->scored && !chunk_source(chunk, 1, &step.score, error))
        return false;
    if (own->learn) {
        chunk->algebra->top = (Mark){0};
        Matrix scores = own->learn(own, chunk->algebra, step.value);
        if (chunk->algebra->failed) {
            *error = chunk->algebra->error;
            return false;
        }
        step.score = matrix_view(scores);
    }
    Cut cut;
    if (!select_lowest(chunk->backend, chunk->lane, step.score, chunk->count,
                       own->two_of_four ? 0 : own->lowest, &cut, error))
        return false;
    Mask with_ties = step;
    with_ties.below = cut.key + 1;
    step.below = cut.key;
    return mask_range(chunk, with_ties, 0, cut.ties_end, error) &&
           mask_range(chunk, step, cut.ties_end, chunk->count, error);
}

/* Learnt scores and a copy of the values lie in the worker's matrices, and count against the budget here. */
static size_t learning_bytes(const Stage *stage, const Backend *backend)
{
    (void)backend;
    return 2 * sizeof(float) * ((const MaskStage *)stage)->count;
}

bool mask_add_stage(Plan *plan, MaskStage stage, Flow *flow, Error *error)
{
    Route *route = flow->routes;
    bool whole = stage.learn || (stage.lowest && !stage.two_of_four);
    if (whole && flow->count > INT32_MAX)
        return fail(error, "%.200s is over the limit of 2^31 values",
                    stream_target(&plan->stream, route)->name);
    stage.stage = (Stage){.run = run,
                          .reach = whole ? REACH_WHOLE : REACH_CHUNK,
                          .scratch = stage.learn ? learning_bytes : NULL,
                          .nanoseconds = 1.2};
    stage.count = flow->count;
    if (stage.two_of_four && !flow->row_length)
        flow->row_length = 4;
    if (whole)
        plan->stream.memory_budget = GREATER(plan->stream.memory_budget, MASKING_BUDGET);
    return (route->stages[route->stage_count++] = arena_copy(&plan->stream.arena, &stage, sizeof stage)) ||
           fail_memory(error);
}

const MaskStage *mask_of(const Route *route)
{
    const Stage *last = route->stage_count ? route->stages[route->stage_count - 1] : NULL;
    return last && last->run == run ? (const MaskStage *)last : NULL;
}
