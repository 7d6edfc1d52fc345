/* The nodes that blend their inputs and clip the result. */
#pragma once

#include "graph/node.h"

/* A weight for each of up to three inputs, not all 0. `difference` says that the third is minus the second,
 * so that those inputs are subtracted first. */
typedef struct {
    double weight[MAX_TERMS];
    bool difference;
} Blend;

/* The input that a blend merely copies, or -1. */
int blend_lone_input(const Blend *blend);

/* An input of weight 0 may be NULL, and is not read, so its NaNs cannot leak. A blend that only copies is
 * that input itself. */
const Node *node_blend(Graph *graph, const Blend *blend, const Node *const *inputs);

/* The weights of a node that is a blend, one for each of its inputs; NULL for any other node. */
const Blend *node_as_blend(const Node *node);

/* The input times a factor. */
const Node *node_scaled(Graph *graph, const Node *input, double factor);

/* Limits a value to the interval between two others. */
const Node *node_clip(Graph *graph, const Node *value, const Node *one_bound, const Node *other_bound);
bool node_is_clip(const Node *node);
