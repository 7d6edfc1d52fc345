/* Runs a stage on a few values in memory, as the write loop would on a tensor. */
#pragma once

#include "stream/stage.h"

/* `sources` are as many as the stage reads. `values` holds what the stage before wrote, if any, and then
 * this one's result. False when memory runs out. */
bool stage_try(const Stage *stage, const View *sources, size_t count, float *values);
