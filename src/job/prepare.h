/* From a recipe to a complete plan: the operation's own, then metadata, layout and the checks on outputs. */
#pragma once

#include "recipe/recipe.h"

/* Reads headers and a few sampled blocks, and writes nothing. Call plan_free() whatever the result. */
bool job_prepare(const Recipe *recipe, Plan *plan, Error *error);
