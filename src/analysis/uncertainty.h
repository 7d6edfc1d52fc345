/* A LoRA's posterior spread, by block. */
#pragma once

#include "analysis/strength.h"
#include "ops/settings.h"

/* Of the values that the optimizer knows: sums of squares. */
typedef struct {
    uint64_t values;
    double deviations, weights;
} PosteriorStats;

/* A zeroed Uncertainty is empty. */
typedef struct {
    PosteriorStats blocks[MAX_BLOCKS], all;
} Uncertainty;

/* `path` names the optimizer's or the Hessian's file, and the settings have posterior_options. */
bool uncertainty_measure(Uncertainty *uncertainty, const Lora *lora, const char *path,
                         const Settings *settings, const RunContext *context, Lines *warnings, Error *error);

void uncertainty_table(const Uncertainty *uncertainty, const Blocks *blocks, Lines *lines);
cJSON *uncertainty_to_json(const Uncertainty *uncertainty, const Blocks *blocks);
