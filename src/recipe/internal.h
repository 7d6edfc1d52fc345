/* The readers of other tools' recipes and jobs. */
#pragma once

#include "model/model.h"
#include "recipe/read.h"
#include "recipe/recipe.h"

/* toolkit_job.c */

/* Adds a recipe for each of the job's processes. It changes the tree. `anchored` is from yaml_to_json(). */
bool toolkit_job_read(cJSON *job, const Lines *anchored, Allowed allowed, Recipes *recipes, Error *error);

/* web_ui.c and supermerger.c */

typedef struct {
    const cJSON *json, *models;
    const TensorFile *made; /* may be NULL */
    Finder *finder;
    Settings *settings;
    const Model *a; /* NULL if it was not found, or cannot be opened */
    Blocks blocks;
    const int *block_of; /* each of A's entries */
} WebUiReader;

/* Refuses a setting that has no counterpart here, unless that is allowed. */
bool web_ui_inexact(const WebUiReader *reader, const char *key, const char *value, Error *error);

/* Turns SuperMerger's elemental_merge, Exclude and Include into rules. The weights must be set. */
bool supermerger_read_rules(const WebUiReader *reader, Error *error);

/* Adds rules for the embeddings that the merged model shows to have had other weights. It comes after those.
 */
bool supermerger_read_embeddings(const WebUiReader *reader, Error *error);
