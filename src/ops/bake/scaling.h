/* Which of a module's tensors to multiply, and by what, so that Δ is multiplied by a factor. */
#pragma once

#include "graph/leaves.h"
#include "lora/lora.h"
#include "weights/rules.h"

/* NO_BLOCK follows the blocks only if they all agree. */
double scaling_block_weight(const Blocks *blocks, const double *weights, int block);

/* The overall factor times that weight, or a rule's. */
double scaling_factor(double overall, const Blocks *blocks, const double *weights, const Rules *rules,
                      const LoraModule *module);

typedef struct {
    bool left_out, scaled;
    double factors[ROLE_OTHER + 1];
    double alpha; /* to be written, in a new tensor if there is none; NaN where nothing changes */
    const Node *const *values; /* if not NULL, for each role: NULL, or what takes the tensor's place */
} Scaling;

/* With `by_alpha` the factors stay as they are wherever every loader heeds an alpha. Fails for a module that
 * no factor scales exactly. One that is not understood takes only 0 and 1. */
bool scaling_choose(const LoraModule *module, double factor, bool by_alpha, Scaling *scaling, Error *error);
