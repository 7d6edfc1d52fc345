/* Whether `auto` takes the GPU for a job, and the account of what ran where. */
#pragma once

#include "ops/plan.h"

/* A zeroed Placement is empty. */
typedef struct {
    DeviceChoice choice; /* what was asked for */
    unsigned threads;    /* likewise */
    Seconds estimate;
    bool is_automatic, has_arithmetic;
    char *why_not_gpu; /* where `auto` looked for one, and found none to use */

    bool analysed_on_gpu, written_on_gpu;
    size_t outputs, tensors, gpu_tensors; /* of such a write */
    Lines cpu_tensors;                    /* the names of those that did not fit on the GPU */
    DeviceUsage usage;
} Placement;

/* Fails if the device is `auto` and SDBENCH_GPU_COST is no number. */
bool placement_estimate(Placement *placement, const Plan *plan, const Settings *settings, Error *error);

/* For `auto`: opens the GPU if the job should be faster there, and otherwise notes why not. A GPU stays
 * started, so its start-up is worth paying once several jobs together would have saved as much.
 * `missed_seconds` keeps that sum from job to job, and is NULL for a job by itself. */
bool placement_choose_gpu(Placement *placement, Plan *plan, double *missed_seconds, Device *gpu);

/* After a write on a GPU. */
void placement_note_write(Placement *placement, const Stream *stream, Lines *warnings);

/* Labelled lines: what `auto` went by; and what a GPU did, if one did anything. */
void placement_explain(const Placement *placement, Lines *lines);
void placement_describe(const Placement *placement, Lines *lines);

void placement_put_json(const Placement *placement, cJSON *report);
void placement_free(Placement *placement);
