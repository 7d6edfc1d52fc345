/* The error that pruning would cause at each ratio, estimated from a sample of each tensor. */
#pragma once

#include "ops/operation.h"

enum {
    ESTIMATE_POINTS = 100
};

/* The option that sets an operation's ratio; NULL if it prunes nothing. */
const char *prune_ratio_option(const Operation *operation);

/* Item i is for i percent in every block. The settings need no output, and any LoRA or PST update is left
 * out. */
bool prune_estimate(const Operation *operation, const Settings *settings, Progress *progress,
                    double errors[ESTIMATE_POINTS], Error *error);
