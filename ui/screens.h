/* The screens. Each returns NULL when memory runs out. */
#pragma once

#include "ui/app.h"

Panel *models_screen_new(App *app, const char *folder);
Panel *merge_screen_new(App *app);
Panel *lora_screen_new(App *app);
Panel *tools_screen_new(App *app);
Panel *jobs_screen_new(App *app);

/* Shows Models to pick one slot, and comes back to Merge. */
void models_screen_ask(App *app, int slot);

/* Starts opening a LoRA on its screen. Unless told to `wait`, a failure may come later, as a message. */
bool lora_screen_open(App *app, const char *path, bool wait, Error *error);

/* NULL if none is open. */
const char *lora_screen_path(const App *app);

bool tools_screen_load(App *app, const Recipe *recipe, Error *error);

/* Whether a job of another process, as last seen, is still to write this file. */
bool jobs_screen_awaits(const App *app, const char *path);
