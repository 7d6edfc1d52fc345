/* Whether a narrow dtype would erase a LoRA, judged from samples of its factors. */
#pragma once

#include "compute/backend.h"
#include "ops/bake/scaling.h"
#include "ops/step.h"

/* What rounding does to one module. A zeroed one has no tensors. */
typedef struct {
    int tensors;
    double squares; /* the product of its tensors' sums of squares, which stands for Δ's */
    double error;   /* the sum of their relative errors, squared */
    double zeroed;  /* the share of values that become 0, in the worst of them */
    Dtype dtype;    /* of the one with the largest error */
} ModuleRounding;

/* Whether values that trainers produce can be too small for it. */
bool underflow_is_possible(Dtype dtype);

/* Adds one of the module's tensors, from memory or from a node whose values are multiplied. */
void module_rounding_add_values(ModuleRounding *rounding, View values, uint64_t count, Dtype dtype);
bool module_rounding_add_node(ModuleRounding *rounding, const Node *node, double factor, Dtype dtype,
                              Error *error);

/* A LoRA's modules, summed up for each network. A zeroed one is empty. */
typedef struct {
    struct {
        double modules, zeroed, squares, lost;
        Dtype dtype;
    } parts[PART_COUNT];
} Underflow;

void underflow_add(Underflow *underflow, Part part, const ModuleRounding *rounding);
bool underflow_refuse(const Underflow *underflow, Allowed allowed, Error *error);

/* The whole check, for a step that writes a LoRA's tensors as they are or, given `scalings`, multiplied. */
bool underflow_check(const Step *step, const Lora *lora, const Scaling *scalings, Lines *warnings,
                     Error *error);

/* The same, now or as the step's analysis: an earlier step's result may have no values until its own has run.
 */
bool underflow_check_soon(Step *step, const Lora *lora, const Scaling *scalings, Error *error);
