/* The read loop: sums over tensors, on any back end, in a few buffers. */
#pragma once

#include "base/progress.h"
#include "compute/device.h"
#include "graph/node.h"

/* Nodes of one size, to be read side by side. */
typedef struct {
    const Node *nodes[MAX_COMPARED];
    uint64_t count;
    union {
        Distances distances; /* of several nodes */
        Moments moments;     /* of one */
    } sums;
    atomic_bool done; /* and so another thread may read the sums */
} Reading;

/* Fills in those that are not done yet, each with `inputs` nodes. The sums do not depend on the threads, of
 * which 0 chooses. Nodes that are not leaves are computed on the CPU. */
bool pass_read(Reading *readings, size_t count, int inputs, const Device *device, unsigned threads,
               Progress *progress, Error *error);
