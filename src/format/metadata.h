/* Editing a header's metadata: a cJSON object whose values are all strings. */
#pragma once

#include "base/json.h"

#define RECIPE_METADATA_KEY "sdbench_recipe"
#define EARLIER_RECIPE_KEY "sdbench_earlier_recipe"
#define QUANTISATION_KEY "_quantization_metadata"
#define WEB_UI_RECIPE_KEY "sd_merge_recipe"

/* Marks demo models, and so whatever is made from them. */
#define METADATA_SYNTHETIC "sdbench_synthetic"

/* False when memory runs out. */
bool metadata_set(cJSON *metadata, const char *key, const char *value);
void metadata_drop(cJSON *metadata, const char *glob);

/* A copy for a file with other weights: without the hashes, which programs trust unchecked, or word of
 * scales. */
cJSON *metadata_inherit(const cJSON *metadata);
