/* Whether `auto` takes the GPU for a job, and the account of what ran where. */
#pragma once

#include "ops/plan.h"

/* A zeroed Placement is empty. */
typedef struct {
    Seconds estimate;
    bool has_arithmetic;
    bool cpu_is_faster; /* and so `auto` did not look for a GPU */
    char *why_not_gpu;  /* where it looked, and found none to use */

    bool analysed_on_gpu, written_on_gpu;
    size_t gpu_tensors,
        other_tensors; /* of such a write: those that the GPU computed, and those it never saw */
    Lines cpu_tensors; /* and the names of those that were too large for it */
    DeviceUsage usage;
} Placement;

/* Fails if SDBENCH_GPU_COST is no number. */
bool placement_estimate(Placement *placement, const Plan *plan, const Settings *settings, Error *error);

/* A GPU stays started, so its start-up is worth paying once several jobs together would have saved as much.
 * `missed_seconds` keeps that sum from job to job, and starts at 0. */
bool placement_wants_gpu(Placement *placement, double *missed_seconds);

/* After a write on a GPU. */
bool placement_note_write(Placement *placement, const Stream *stream, Error *error);

/* Labelled lines: why `auto` took the CPU, if it did; and what a GPU did, if one did anything. */
void placement_explain(const Placement *placement, Lines *lines);
void placement_describe(const Placement *placement, Lines *lines);

bool placement_put_json(const Placement *placement, cJSON *report);
void placement_free(Placement *placement);
