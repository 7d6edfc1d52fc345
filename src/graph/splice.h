/* A node that strings together runs of other nodes' values: a fused tensor from its parts, one part of a
 * fused tensor, or a tensor with its halves exchanged. */
#pragma once

#include "graph/node.h"

typedef struct {
    const Node *source;
    uint64_t first, count;
} SpliceRun;

/* The runs must not be empty. Splices that undo each other give the first source again, so that a tensor
 * which nothing has changed is still its file's own node. The dtype is one that holds all the sources'. */
const Node *node_spliced(Graph *graph, const SpliceRun *runs, size_t count);

/* A splice's runs, if they are all in its own dtype; else NULL. There is one for each of its inputs. */
const SpliceRun *splice_runs(const Node *node);

/* The runs of any splice that has a computed source; else NULL. */
const SpliceRun *splice_computed_runs(const Node *node);

/* The first source of a splice in one dtype, or else the node itself. */
const Node *splice_source(const Node *node);

/* For a splice of one run: the same values from before the nodes that leave them alone, as a LoRA on the
 * queries does the keys. Any other node is returned as it is. */
const Node *splice_before_changes(Graph *graph, const Node *node);
