/* Scalings that depend on the weights: DoRA's, and those whose factor is measured. */
#pragma once

#include "ops/bake/binding.h"
#include "ops/lora_scale/rescaler.h"

typedef struct {
    const LoraModule *module;
    double factor;
    ModuleDelta delta;
    TensorDelta tensor_delta; /* of just the module's rows */
    const Node *base;         /* the same rows; NULL if there is no --base */
    double factors[ROLE_OTHER];
    double *gains, *magnitudes; /* a DoRA's, along its axis */
    const Node *values[ROLE_OTHER + 1];
} MeasuredModule;

/* The first member of any struct that `measure` needs. It lives in the step's arena. */
typedef struct MeasuredScale {
    Analysis analysis;
    const Lora *lora;
    LoraBinding binding; /* without a model if there is no --base */
    Graph *graph;
    const Scaling *scalings; /* for the check of underflow */
    MeasuredModule *modules;
    size_t count;
    /* Gives a module's factor. Optional. */
    double (*measure)(const struct MeasuredScale *measured, Algebra *algebra, const MeasuredModule *module);
} MeasuredScale;

/* Binds the LoRA to any --base. */
bool measured_scale_open(MeasuredScale *measured, const Rescaler *rescaler, Error *error);

/* Makes a module's scaling deliver what the analysis will find. */
bool measured_scale_add(MeasuredScale *measured, size_t module, double factor, Scaling *scaling,
                        Error *error);

void measured_scale_request(MeasuredScale *measured, Step *step);
