/* The cubic schedule on which training raises the sparsity. */
#pragma once

#include "ops/settings.h"

extern const Option sparsity_schedule_options[];

typedef struct {
    double step, steps; /* without a schedule, `steps` is 0 */
    double initial, initial_warmup, final_warmup, frequency;
} SparsitySchedule;

bool sparsity_schedule_from_settings(SparsitySchedule *schedule, const Settings *settings, Error *error);
double sparsity_at_step(const SparsitySchedule *schedule, double step, double final);
