/* Scalings that depend on the weights: DoRA's, and those whose factor is measured. */
#pragma once

#include "ops/lora/match.h"
#include "ops/lora/rescaler.h"

typedef struct {
    const LoraModule *module;
    double factor;
    Patch patch;
    Layer layer; /* of just the module's rows */
    Source base; /* the same rows; without a `read` if there is no --base */
    double factors[ROLE_OTHER];
    double *gains, *magnitudes; /* a DoRA's, along its axis */
    Multipliers multipliers[ROLE_OTHER];
    Source sources[ROLE_OTHER + 1];
} LateModule;

/* The first member of any struct that `measure` needs. It lives in the plan's arena. */
typedef struct LateScaling {
    Analysis analysis;
    const Lora *lora;
    Matching matching; /* without a model if there is no --base */
    Arena *arena;      /* only while planning */
    LateModule *modules;
    size_t count;
    /* Gives a module's factor. Optional. */
    double (*measure)(const struct LateScaling *late, Algebra *algebra, const LateModule *module);
} LateScaling;

/* Opens any --base. */
bool late_open(LateScaling *late, const Rescaler *rescaler, Error *error);

/* Makes a module's scaling deliver what the analysis will find. */
bool late_add(LateScaling *late, size_t module, double factor, Scaling *scaling, Error *error);

void late_request(LateScaling *late, Plan *plan);
