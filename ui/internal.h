/* The parts of the workbench that know all the screens. */
#pragma once

#include "base/json.h"
#include "ui/core/app.h"
#include "ui/sliders/sliders.h"

/* global_keys.c */
extern const Binding global_keys[];

/* frame.c draws everything: tabs, the screen and its dialogs, the status row and the key bar. Curses sends
 * only what changed. */
void frame_draw(App *app);

/* session_json.c. What cannot be read is left out, and named in `problems`. */
cJSON *session_merge_to_json(const App *app);
cJSON *session_lora_to_json(const App *app);
void session_read_steps(StepList *list, const cJSON *json, const Preferences *preferences, Lines *problems);
void session_read_options(Settings *settings, const cJSON *options, Lines *problems);

/* The blocks get only their names. */
bool session_read_curve(const cJSON *json, Blocks *blocks, Curve *curve);

/* A screen's stored state that could not be shown: its files are missing, or others were named. It stays in
 * the file until the user does something on that screen. */
typedef struct {
    cJSON *stored, *shown;
} SetAside;

/* session.c saves the steps, sliders and options after every change, and restores them in the next session.
 * A zeroed Session is idle. */
typedef struct {
    struct SaveTask *saver; /* the save that is under way, or NULL */
    char *saved;            /* the text of the last state that was restored or saved */
    SetAside merge, lora;
    bool foreign; /* the file is from a newer release, and is left alone */
} Session;

/* What the command line named comes first: `keep_models` and `keep_lora`. With `go_back`, so does the screen.
 */
void session_restore(Session *session, App *app, bool keep_models, bool keep_lora, bool go_back);

/* Starts saving if the state has changed. */
void session_update(Session *session, App *app);

/* Saves, waits for that, and frees the session. */
void session_finish(Session *session, App *app);
