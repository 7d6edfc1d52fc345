/* The node that zeroes a tensor's lowest-scoring values. */
#pragma once

#include "compute/algebra.h"
#include "graph/node.h"

typedef struct MaskArgs {
    uint64_t lowest; /* how many become 0 */
    bool two_of_four;
    float gain;         /* of the rest */
    const Node *scores; /* NULL for the values' own magnitudes */
    /* Optional: makes the scores, as magnitudes, of the whole tensor. */
    Matrix (*learn)(const void *context, Algebra *algebra, View value);
    const void *context;
} MaskArgs;

/* The share of a count, rounded down. */
uint64_t mask_share(uint64_t count, double share);

/* `name` is the tensor's, for the refusal of one that is too large. */
const Node *node_mask(Graph *graph, const Node *input, MaskArgs args, const char *name, Error *error);

/* If a node is a mask, or rounds one: that mask, whose inputs are the values and any scores. Else NULL. */
const Node *mask_of(const Node *node);
