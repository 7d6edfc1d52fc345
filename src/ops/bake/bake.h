/* Adding a stack of LoRAs to a lazy model. */
#pragma once

#include "ops/bake/module_delta.h"
#include "ops/step.h"

/* Opens the stack as stack_open() does, matches it to the step's result, which has all its tensors, and adds
 * it to their values. `*patched` says for each of the result's entries whether it changed, and is NULL if
 * there are no LoRAs. */
bool bake_stack(Step *step, size_t first_lora, const bool **patched, Error *error);

/* bake_node.c: the input plus the change. */
const Node *node_bake(Graph *graph, const Node *input, const TensorDelta *tensor_delta);
const TensorDelta *bake_delta_of(const Node *bake);

/* Has the output say how large the noise of rounding is beside the change. */
void bake_request_report(Step *step);

/* The same for a step that only rounds its first input, if that ends in a bake. */
void bake_take_over_report(Step *step);
