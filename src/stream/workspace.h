/* One worker's part of the write loop: a chunk's way from its sources, through a route's stages, to bytes. */
#pragma once

#include "compute/algebra.h"
#include "compute/cpu.h"
#include "stream/stream.h"

/* Where a flow's data lies in a buffer. */
typedef struct {
    size_t source[MAX_SOURCES], between[2], out;
    Dtype between_dtype; /* of the values that pass from stage to stage */
    size_t size;
} Slots;

Slots slots_for(const Stream *stream, const Flow *flow, size_t count);

typedef struct Workspace {
    const Stream *stream;
    const Backend *backend;
    const CpuKernels *host_kernels;
    Lane *lane;
    const Buffer *buffer;
    char *scratch;
    Algebra *algebra;
    Effect effect; /* of the last run */

    const Flow *flow;
    uint64_t first;
    size_t count;
    Slots slots;
    bool read[MAX_SOURCES], uploaded[MAX_SOURCES];
} Workspace;

void workspace_load(Workspace *workspace, const Flow *flow, uint64_t first, size_t count);

/* Runs a route's stages up to stage `surveyor`, and then that one's survey. */
bool workspace_survey(Workspace *workspace, const Route *route, void *const *states, int surveyor,
                      Error *error);

/* Runs all of a route. `bytes` is valid until the next call. `states` may be NULL if no stage has any. */
bool workspace_run(Workspace *workspace, const Route *route, void *const *states, const void **bytes,
                   Tally *tally, Error *error);
