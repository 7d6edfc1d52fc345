/* The read loop: sums over tensors, on any back end, in a few buffers. */
#pragma once

#include "stream/write.h"

/* Elements to be read side by side. */
typedef struct {
    Source sources[MAX_COMPARED];
    uint64_t count;
    union {
        Distances distances; /* of several sources */
        Moments moments;     /* of one */
    } sums;
    atomic_bool done; /* and so another thread may read the sums */
} Reading;

/* Fills in those that are not done yet, each with `inputs` sources. The sums do not depend on the threads, of
 * which 0 chooses. */
bool pass_read(Reading *readings, size_t count, int inputs, const Device *device, unsigned threads,
               Progress *progress, Error *error);

/* Reads `runs` evenly spread runs of `length` elements as floats. They must fit in `count` without overlap.
 */
bool pass_sample(const Source *source, uint64_t count, size_t runs, size_t length, float *out, Error *error);
