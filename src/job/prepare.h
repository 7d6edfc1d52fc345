/* From a recipe to a complete plan: the operation's own, then metadata, layout and the checks on outputs. */
#pragma once

#include "job/recipe.h"

/* Reads headers and a few sampled blocks, and writes nothing. Call plan_free() whatever the result. */
bool job_prepare(const Recipe *recipe, Plan *plan, Error *error);

/* For an output whose tensors and metadata an analysis has changed. */
bool job_lay_out_again(const Recipe *recipe, Plan *plan, size_t sink, Error *error);
