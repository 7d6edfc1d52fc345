/* The tensor table: a dialog on one model's tensors, or on those of the models in a merge. */
#pragma once

#include "ops/survey/forecast.h"
#include "ui/panel.h"

/* `mix` is for several models, `block` may be NO_BLOCK for all, and the settings name the device. */
void tensor_table_open(App *app, const char *const *paths, int count, const Mix *mix, int block,
                       const Settings *settings);
