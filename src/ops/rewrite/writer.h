/* Writes a LoRA from drafts. An analysis computes their factors into an unnamed file beside the output, since
 * the ranks, and so the layout, are known only afterwards. */
#pragma once

#include "ops/plan.h"
#include "ops/rewrite/draft.h"

/* A tensor outside the modules, such as an embedding. */
typedef struct {
    const TensorFile *file;
    const Tensor *tensor;
    Dtype dtype;
} Loose;

/* All of it lives in the plan's arena. */
typedef struct {
    Draft *drafts;
    size_t count;
    Loose *loose;
    size_t loose_count;
    bool modelspec_hash;
} Manuscript;

/* For the plan's one sink. */
bool writer_plan(const Manuscript *manuscript, const Ranks *ranks, const Settings *settings, Plan *plan,
                 Error *error);

/* tensors.c: replaces a sink's tensors by the manuscript's. Without a spool they get no flows. */
bool writer_add_tensors(const Manuscript *manuscript, const Output *spool, Stream *stream, size_t sink,
                        Error *error);
