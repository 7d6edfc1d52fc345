/* The cubic schedule on which training raises the sparsity. */
#pragma once

#include "ops/settings.h"

extern const Option ramp_options[];

typedef struct {
    double step, steps; /* without a schedule, `steps` is 0 */
    double initial, initial_warmup, final_warmup, frequency;
} Ramp;

bool ramp_from_settings(Ramp *ramp, const Settings *settings, Error *error);
double ramp_sparsity(const Ramp *ramp, double step, double final);
