/* The stage that zeroes a tensor's lowest-scoring values. */
#pragma once

#include "compute/algebra.h"
#include "ops/plan.h"

typedef struct MaskStage {
    Stage stage;
    uint64_t count;  /* set by mask_add_stage() */
    uint64_t lowest; /* how many become 0 */
    bool two_of_four;
    float gain;  /* of the rest */
    bool scored; /* by the second source, not by the values' magnitudes */
    /* Optional: makes the scores, as magnitudes, of the whole tensor. */
    Matrix (*learn)(const struct MaskStage *stage, Algebra *algebra, View value);
    const void *context;
} MaskStage;

/* The share of a count, rounded down. */
uint64_t mask_share(uint64_t count, double share);

/* Adds it after what the flow's one route has so far. */
bool mask_add_stage(Plan *plan, MaskStage stage, Flow *flow, Error *error);

/* NULL for a route that does not end in one. */
const MaskStage *mask_of(const Route *route);
