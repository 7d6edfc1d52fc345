/* The screens, and what they may ask of each other. */
#pragma once

#include "ui/app.h"

/* Each returns NULL when memory runs out. */
#define DECLARE_SCREEN(id, make) Panel *make(App *app);
SCREENS(DECLARE_SCREEN)

void models_screen_open(App *app, const char *folder);

/* Shows Models to pick one slot, and comes back to Merge. */
void models_screen_ask(App *app, int slot);

/* Reads a LoRA while keys wait, and then shows it. */
void lora_screen_open(App *app, const char *path);

/* Reads it on this thread, which is for start-up only. */
bool lora_screen_open_now(App *app, const char *path, Error *error);

/* Takes over one that has been read. */
struct Subject;
void lora_screen_take(App *app, struct Subject *subject);

/* NULL if none is open. */
const char *lora_screen_path(const App *app);

bool tools_screen_load(App *app, const Recipe *recipe, Error *error);

/* Whether a job of another process, as last seen, is still to write this file. */
bool jobs_screen_awaits(const App *app, const char *path);
