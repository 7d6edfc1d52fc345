/* The picks, sliders and options, saved after every change and restored by the next session. */
#pragma once

#include "base/json.h"
#include "ui/app.h"
#include "ui/errand.h"

/* A screen's stored state that could not be shown: its files are missing, or others were named. It stays in
 * the file until the user does something on that screen. */
typedef struct {
    cJSON *stored, *shown;
} SetAside;

/* A zeroed Session is idle. */
typedef struct {
    Errand errand;
    cJSON *pending; /* the errand's, as are the next two */
    bool ok;
    Error error;
    char *saved; /* the text of the last state that was restored or saved */
    SetAside merge, lora;
    bool foreign; /* the file is from a newer release, and is left alone */
} Session;

/* What the command line named comes first: `keep_picks` and `keep_lora`. With `go_back`, so does the screen.
 */
void session_restore(Session *session, App *app, bool keep_picks, bool keep_lora, bool go_back);

/* Starts saving if the state has changed. */
void session_update(Session *session, App *app);

/* Saves, waits for that, and frees the session. */
void session_finish(Session *session, App *app);
