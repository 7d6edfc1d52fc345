/* An operation is an option table and a function that turns settings into a plan. The job layer does the
 * rest, the same way for all. */
#pragma once

#include "ops/plan.h"

typedef struct {
    const char *name, *summary;
    const char *operands; /* as the usage line shows them */
    size_t min_operands, max_operands;
    const Option *const *tables;
    bool faster_on_gpu; /* even after paying for the GPU's start-up, as a single command must */

    /* Reads headers only, writes nothing, and makes every refusal that it can. */
    bool (*plan)(const Settings *settings, Plan *plan, Error *error);
} Operation;

extern const Operation merge_operation, rescale_operation, demo_operation;

/* Ends with NULL. */
extern const Operation *const operations[];
const Operation *operation_find(const char *name);

/* Accepted wherever weights are computed on. */
extern const Option device_options[];

/* Accepted by every operation that writes a model. */
extern const Option common_options[];

/* For operations with one output that the user names. */
extern const Option output_options[], sweep_options[];

/* The dtype that --dtype asks for in place of `kept`. */
Dtype output_dtype(const Settings *settings, Dtype kept);
