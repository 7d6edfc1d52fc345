/* Stored recipes read back. Whatever the result, the recipe's settings are to be freed. */
#pragma once

#include "job/finder.h"
#include "job/recipe.h"

/* Only options that shape the output's bytes are taken, so no file can set a command or replace another. */
bool recipe_from_json(const cJSON *json, Finder *finder, Recipe *recipe, Error *error);

/* From the metadata that A1111's merger and SuperMerger leave. */
bool recipe_from_web_ui(const cJSON *metadata, Finder *finder, Recipe *recipe, Error *error);
