#include "stream/trial.h"

#include "compute/cpu.h"

#include <stdlib.h>

bool stage_try(const Stage *stage, const View *sources, size_t count, float *values)
{
    Error ignored;
    Chunk chunk = {.backend = &cpu_backend,
                   .lane = cpu_backend.lane_open(0, &ignored),
                   .count = count,
                   .value = {values, DTYPE_F32},
                   .target = {values, DTYPE_F32},
                   .state = calloc(stage->state_size + 1, 1),
                   .given = sources};
    size_t scratch = stage->scratch ? stage->scratch(stage, &cpu_backend) : 0;
    chunk.scratch = aligned_alloc(BUFFER_ALIGNMENT, buffer_aligned(scratch + 1));
    bool ok = chunk.lane && chunk.state && chunk.scratch &&
              (!stage->survey || stage->survey(stage, &chunk, &ignored)) &&
              stage->run(stage, &chunk, &ignored);
    free(chunk.scratch);
    free(chunk.state);
    cpu_backend.lane_close(chunk.lane);
    return ok;
}
