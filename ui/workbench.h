/* The workbench's only entrance. */
#pragma once

#include "base/error.h"
#include "base/lines.h"

/* `paths` is empty, a folder, a LoRA, a recipe, or up to three models. Returns when the user quits, or when
 * the terminal is lost and the queued jobs have finished. */
bool workbench_run(const Lines *paths, bool mouse, Error *error);
