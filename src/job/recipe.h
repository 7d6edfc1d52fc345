/* A recipe is all that a front end builds: an operation and its settings. */
#pragma once

#include "format/metadata.h"
#include "ops/operation.h"

#define RECIPE_FORMAT "sdbench-recipe"

enum {
    RECIPE_VERSION = 1
};

typedef struct {
    const Operation *operation;
    Settings settings;
} Recipe;

Recipe recipe_for(const Operation *operation);

/* A zeroed Recipes is empty. */
typedef struct {
    Recipe *items;
    size_t count;
} Recipes;

/* A zeroed one, valid until the next is added. */
Recipe *recipes_add(Recipes *recipes, Error *error);
void recipes_free(Recipes *recipes);

/* The versioned form that outputs carry. It has resolved weights and each input's name, size and
 * fingerprint, and nothing that does not shape the bytes: no device, folder or output path. */
cJSON *recipe_to_json(const Recipe *recipe, const Plan *plan, Error *error);

/* Block name to value. */
cJSON *recipe_weights_to_json(const Blocks *blocks, const double *weights);
