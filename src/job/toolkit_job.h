/* ai-toolkit's jobs as recipes. */
#pragma once

#include "job/recipe.h"

/* Adds a recipe for each of the job's processes. It changes the tree. `path` is for the warnings. */
bool toolkit_job_read(cJSON *job, const char *path, Recipes *recipes, Lines *warnings, Error *error);
