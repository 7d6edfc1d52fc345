/* Quantised checkpoints. FP8 with a scale for each tensor, row or run of a row is multiplied out on reading;
 * every other kind is named. */
#pragma once

#include "model/model.h"

/* Gives scaled tensors their scales, marks the scales' entries, and sets `unscaled` and `unreadable`. False
 * when memory runs out. */
bool quantised_link(Model *model);
