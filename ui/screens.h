/* The screens. Each returns NULL when memory runs out. */
#pragma once

#include "ui/app.h"

Panel *models_screen_new(App *app, const char *folder);
Panel *merge_screen_new(App *app);
Panel *jobs_screen_new(App *app);

/* Shows Models to pick one slot, and comes back to Merge. */
void models_screen_ask(App *app, int slot);
