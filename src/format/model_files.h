/* Finding model files by their names. */
#pragma once

#include "base/error.h"
#include "base/lines.h"

bool is_model_file_name(const char *name);
bool is_recipe_file_name(const char *name);
bool is_job_file_name(const char *name); /* a recipe's, or an ai-toolkit job's */

/* Adds the paths of those in a folder, and if `deep` below it, in order of name, following links and passing
 * over hidden entries. A folder that cannot be read is added itself, so that opening it reports why. */
bool model_files_list(const char *folder, bool deep, Lines *paths, Error *error);

/* The same for the files that are named as recipes are. */
bool recipe_files_list(const char *folder, bool deep, Lines *paths, Error *error);
