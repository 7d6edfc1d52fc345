/* Adding a stack of LoRAs to a model's tensors on their way through the write loop. */
#pragma once

#include "ops/lora/patch.h"
#include "ops/plan.h"

/* A zeroed Bake changes nothing. */
typedef struct {
    const Model *model;
    Layer *layers; /* for each of its entries */
} Bake;

/* Opens the stack as stack_open() does, matches it to the model, and puts what matched in the plan. The plan
 * has its blocks, and `block_of` one for each entry. */
bool bake_plan(Bake *bake, const Model *model, const int *block_of, const Settings *settings, Plan *plan,
               size_t first_lora, Error *error);

/* NULL for a tensor that stays as it is. */
const Layer *bake_find(const Bake *bake, const char *key);

/* bake_stage.c: adds the layer's change to what the route has so far, or to the first source. The flow is the
 * whole tensor. */
bool bake_add_stage(Plan *plan, const Layer *layer, Flow *flow, Route *route, Error *error);

/* Has the output say how much of the change survived rounding. */
bool bake_request_report(Plan *plan, Error *error);
