/* The error that thinning would cause at each ratio, estimated from a sample of each tensor. */
#pragma once

#include "ops/operation.h"

enum {
    FORECAST_POINTS = 100
};

/* The option that sets an operation's ratio; NULL if it thins nothing. */
const char *thinning_ratio_option(const Operation *operation);

/* Item i is for i percent in every block. The settings need no output, and any LoRA or PST update is left
 * out. */
bool thinning_forecast(const Operation *operation, const Settings *settings, Progress *progress,
                       double errors[FORECAST_POINTS], Error *error);
