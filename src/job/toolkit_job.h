/* ai-toolkit's job files, YAML or JSON, as recipes. */
#pragma once

#include "job/recipe.h"

/* A zeroed Recipes is empty. */
typedef struct {
    Recipe *items;
    size_t count;
} Recipes;

/* Adds a recipe for each of the job's processes. A message starts with "PATH: ". */
bool toolkit_job_read(const char *path, Recipes *recipes, Lines *warnings, Error *error);
void recipes_free(Recipes *recipes);
