/* Finding model files by their names. */
#pragma once

#include "base/error.h"
#include "base/lines.h"

bool is_model_file_name(const char *name);

/* Adds the paths of those in a folder and below it, in order of name, following links and passing over hidden
 * entries. A folder that cannot be read is added itself, so that opening it reports why. */
bool model_files_list(const char *folder, Lines *paths, Error *error);
