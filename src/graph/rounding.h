/* Rounding to a stored dtype. The nearest value takes back any change of less than half a step, which in BF16
 * and FP8 can be a whole LoRA. Stochastic rounding goes up or down by chance, in proportion, so the change is
 * kept on average. */
#pragma once

#include "base/progress.h"
#include "compute/device.h"
#include "graph/node.h"

typedef enum {
    ROUNDING_AUTO,
    ROUNDING_NEAREST,
    ROUNDING_STOCHASTIC
} RoundingMode;

/* Of the tensors in which rounding to nearest would lose much: their change's squares, and how much of that.
 */
typedef struct {
    size_t tensors;
    double change, lost;
} RoundingLoss;

/* How one model's tensors are rounded. */
typedef struct {
    RoundingMode mode;
    uint64_t seed;
    struct RoundingNode *undecided; /* a list */
    RoundingLoss loss;              /* this and the next are filled in by rounding_choose() */
    size_t stochastic;              /* tensors */
} Rounding;

/* The first member of a node that rounds or quantises. */
typedef struct RoundingNode {
    Node node;
    bool stochastic;
    uint64_t key;
    RoundingLoss loss; /* by rounding to nearest */
    struct RoundingNode *next;
} RoundingNode;

/* Leaves it to rounding_choose() whether the node is stochastic. */
void rounding_defer(Rounding *rounding, RoundingNode *node, const char *name, size_t part);

/* The input in a stored dtype, which is the input itself if it is a leaf of that dtype. It rounds to nearest
 * unless `rounding`, which may be NULL, chooses otherwise; the name then keys its random numbers. */
const Node *node_round(Graph *graph, const Node *input, Dtype dtype, Rounding *rounding, const char *name);

/* Or quantising. */
bool node_is_rounding(const Node *node);

/* If a node only rounds a computed one to nearest, that one; and else itself. */
const Node *rounding_nearest_of(const Node *node);

/* Tries each tensor that holds a change on a sample of its values, and decides how it is rounded. The sample
 * is computed on the CPU, so that the choice is the same whichever device then writes. A second call does
 * nothing. */
bool rounding_choose(Rounding *rounding, const Device *device, unsigned threads, const Progress *progress,
                     Error *error);
