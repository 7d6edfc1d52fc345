/* sdbench doctor --gpu-check: every kernel and every operation on a GPU, beside the CPU. */
#pragma once

#include "ops/settings.h"

extern const Option gpu_check_options[];

/* Prints its results as they come. Fails if any case does. */
bool gpu_check_run(const Settings *settings, Error *error);
