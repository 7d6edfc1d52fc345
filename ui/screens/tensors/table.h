/* The tensor table: a dialog on one model's tensors, or on those of a step's inputs and the recipe's result.
 */
#pragma once

#include "analysis/recipe_preview.h"
#include "ui/core/panel.h"

/* The settings name the device. */
void tensor_table_open(App *app, const char *path, const Settings *settings);

/* It starts with one block's tensors. */
void tensor_table_open_recipe(App *app, const Recipe *recipe, PreviewFocus focus, int block);
