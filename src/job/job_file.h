/* Any file that says what to do: a recipe, a model that holds one, or an ai-toolkit job. */
#pragma once

#include "job/recipe.h"

/* Adds its recipes, of which only a job's have an output. With `lenient`, an input that is not found is a
 * warning and an empty operand. A message starts with "PATH: ". */
bool job_file_read(const char *path, const Lines *folders, bool lenient, Recipes *recipes, Lines *warnings,
                   Error *error);
