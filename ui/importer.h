/* Bringing a past merge back into the sliders, from its recipe or by fitting it. */
#pragma once

#include "ui/app.h"

/* From any file that `run` takes. If `quietly`, nothing happens unless it is a recipe whose inputs are all
 * found. */
void importer_open_recipe(App *app, const char *path, bool quietly);

/* Against the picked models. */
void importer_fit(App *app, const char *path);

/* Before every frame. */
void importer_update(App *app);
