/* The stages that blend sources and clip the result. */
#pragma once

#include "base/arena.h"
#include "stream/stage.h"

/* A weight for each of a flow's first sources, not all 0. `difference` says that the third is minus the
 * second, so that those sources are subtracted first. */
typedef struct {
    double weight[MAX_TERMS];
    bool difference;
} Blend;

/* The source that a blend merely copies, or -1. */
int blend_lone_source(const Blend *blend);

/* Sources of weight 0 are not read, so their NaNs cannot leak. */
typedef struct {
    Stage stage;
    Blend blend;
} BlendStage;

BlendStage blend_stage(const Blend *blend);

/* The same in an arena. NULL when memory runs out. */
const Stage *stage_blend(Arena *arena, const Blend *blend);

/* Limits the value to the interval between the first two sources. */
extern const Stage stage_clip;

/* Rounds the first source to the sink's dtype. */
extern const Stage stage_cast;
