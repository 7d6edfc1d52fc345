#include "stream/linear.h"

int blend_lone_source(const Blend *blend)
{
    int lone = -1, used = 0;
    for (int i = 0; i < MAX_TERMS; i++) {
        used += blend->weight[i] != 0;
        if (blend->weight[i] == 1)
            lone = i;
    }
    return used == 1 ? lone : -1;
}

static bool blend_sources(const Blend *blend, const Chunk *chunk, Error *error)
{
    Combine step = {.count = chunk->count, .out = chunk->target, .tallied = chunk->last};
    for (int i = 0; i < MAX_TERMS; i++) {
        if (blend->weight[i] == 0)
            continue;
        step.weight[step.terms] = blend->weight[i];
        if (!chunk_source(chunk, i, &step.in[step.terms++], error))
            return false;
    }
    step.difference = blend->difference && step.terms == MAX_TERMS;
    chunk->backend->combine(chunk->lane, &step);
    return true;
}

static bool run_blend(const Stage *stage, const Chunk *chunk, Error *error)
{
    return blend_sources(&((const BlendStage *)stage)->blend, chunk, error);
}

BlendStage blend_stage(const Blend *blend)
{
    return (BlendStage){{.run = run_blend}, *blend};
}

const Stage *stage_blend(Arena *arena, const Blend *blend)
{
    BlendStage stage = blend_stage(blend);
    return arena_copy(arena, &stage, sizeof stage);
}

static bool run_cast(const Stage *stage, const Chunk *chunk, Error *error)
{
    (void)stage;
    return blend_sources(&(Blend){.weight = {1}}, chunk, error);
}

static bool run_clip(const Stage *stage, const Chunk *chunk, Error *error)
{
    (void)stage;
    Clip step = {.count = chunk->count, .value = chunk->value, .out = chunk->target, .tallied = chunk->last};
    if (!chunk_source(chunk, 0, &step.bound[0], error) || !chunk_source(chunk, 1, &step.bound[1], error))
        return false;
    chunk->backend->clip(chunk->lane, &step);
    return true;
}

const Stage stage_cast = {.run = run_cast};
const Stage stage_clip = {.run = run_clip};
