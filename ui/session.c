#include "ui/session.h"

#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "ui/composer.h"
#include "ui/screens.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define SESSION_FILE "session.json"

enum {
    FORMAT_VERSION = 1,
    MAX_BYTES = 4 << 20,
    MAX_VALUES = 100000
};

/* Replacing files and running commands are decided afresh in each session. */
static bool is_kept(const Setting *setting, const Preferences *preferences)
{
    const char *name = setting->option->name, *usual = settings_nth(&preferences->defaults, name, 0);
    return (setting->option->flags & OPTION_STORED || equals_any(name, LIST("output", "sweep"))) &&
           !(usual && strcmp(usual, setting->text) == 0);
}

static cJSON *curve_to_json(const Sliders *sliders, const Curve *curve)
{
    cJSON *json = cJSON_CreateObject();
    return json_finish(
        json, json_put(json, "preset", json_from_path(curve->origin)) &&
                  json_put(json, "edited", cJSON_CreateBool(curve->edited)) &&
                  json_put(json, "weights", recipe_weights_to_json(&sliders->blocks, curve->values)));
}

static cJSON *composer_to_json(const Composer *composer, const char *const *inputs, int count)
{
    const Sliders *sliders = &composer->base.sliders;
    cJSON *json = cJSON_CreateObject(), *paths = NULL, *options = NULL, *curves = NULL;
    bool ok = json_put(json, "inputs", paths = cJSON_CreateArray()) &&
              json_put(json, "family", cJSON_CreateString(family_id(sliders->blocks.family))) &&
              json_put(json, "options", options = cJSON_CreateArray()) &&
              json_put(json, "curves", curves = cJSON_CreateArray());
    for (int i = 0; ok && i < count; i++)
        ok = json_push(paths, json_from_path(inputs[i]));
    for (size_t i = 0; ok && i < composer->settings.count; i++) {
        const Setting *setting = &composer->settings.items[i];
        cJSON *pair = is_kept(setting, &composer->base.panel.app->preferences) ? cJSON_CreateArray() : NULL;
        ok = !pair ||
             (json_push(options, pair) && json_push(pair, cJSON_CreateString(setting->option->name)) &&
              json_push(pair, json_from_path(setting->text)));
    }
    for (int curve = 0; ok && composer->type->curves[curve]; curve++)
        ok = json_push(curves, curve_to_json(sliders, sliders_curve(sliders, curve)));
    return json_finish(json, ok);
}

static cJSON *screen_to_json(const App *app, ScreenId id)
{
    const Pick *slots = app->picks.slots;
    const Composer *composer = (Composer *)app->screens[id];
    return id == SCREEN_LORA
               ? composer_to_json(composer, LIST(lora_screen_path(app)), 1)
               : composer_to_json(composer, LIST(slots[0].path, slots[1].path, slots[2].path), PICK_COUNT);
}

static void forget(SetAside *aside)
{
    cJSON_Delete(aside->stored);
    cJSON_Delete(aside->shown);
    *aside = (SetAside){0};
}

static cJSON *screen_to_store(const App *app, ScreenId id, SetAside *aside)
{
    cJSON *json = screen_to_json(app, id);
    bool ran = false;
    for (const Job *job = app->queue.first; aside->stored && job; job = job->next)
        ran |= job->recipe.operation == ((Composer *)app->screens[id])->type->operation;
    if (!aside->stored || ran || !cJSON_Compare(json, aside->shown, true)) {
        forget(aside);
        return json;
    }
    cJSON_Delete(json);
    return cJSON_Duplicate(aside->stored, true);
}

static cJSON *to_json(Session *session, const App *app)
{
    cJSON *json = cJSON_CreateObject();
    return json_finish(
        json, json_put(json, "format", cJSON_CreateString("sdbench-session")) &&
                  json_put(json, "version", cJSON_CreateNumber(FORMAT_VERSION)) &&
                  json_put(json, "screen", cJSON_CreateString(app->screens[app->current]->type->title)) &&
                  json_put(json, "merge", screen_to_store(app, SCREEN_MERGE, &session->merge)) &&
                  json_put(json, "lora", screen_to_store(app, SCREEN_LORA, &session->lora)));
}

static void save(void *data)
{
    Session *session = data;
    Error *error = &session->error;
    char *path = path_in_xdg(XDG_STATE, SESSION_FILE, error), *folder = path ? path_folder(path) : NULL;
    session->ok = path && (folder || fail_memory(error)) && path_make_folders(folder, NULL, error);
    if (session->ok)
        session->ok = output_save_json(path, session->pending, (OutputPolicy){.replace = true}, error);
    else
        cJSON_Delete(session->pending);
    free(folder);
    free(path);
}

/* Returns the state if it is new. */
static cJSON *take_state(Session *session, const App *app)
{
    cJSON *json = to_json(session, app);
    char *text = json ? json_print(json, false) : NULL;
    bool changed = text && (!session->saved || strcmp(text, session->saved) != 0);
    free(changed ? session->saved : text);
    session->saved = changed ? text : session->saved;
    return json_finish(json, changed);
}

/* A session that cannot be saved still works. The next key tries again, but the reason is given only once. */
static void collect(Session *session, App *app, int milliseconds)
{
    if (!errand_collect(&session->errand, milliseconds))
        return;
    if (!session->ok) {
        free(session->saved);
        session->saved = NULL;
    }
    if (!session->ok && !app->unsaved && !app_is_complaining(app))
        app_say(app, STYLE_WARNING, "the session is not saved: %s", session->error.message);
    app->unsaved = !session->ok;
}

void session_update(Session *session, App *app)
{
    collect(session, app, 0);
    if (app->touched && !session->errand.busy && !session->foreign) {
        app->touched = false;
        if ((session->pending = take_state(session, app)))
            errand_start(&session->errand, save, session, app->wake_fd);
    }
}

void session_finish(Session *session, App *app)
{
    collect(session, app, -1);
    app->touched |= app->unsaved;
    session_update(session, app);
    collect(session, app, -1);
    free(session->saved);
    forget(&session->merge);
    forget(&session->lora);
}

static void restore_options(Composer *composer, const cJSON *options)
{
    const cJSON *pair;
    cJSON_ArrayForEach(pair, options)
    {
        const char *name = cJSON_GetStringValue(cJSON_GetArrayItem(pair, 0));
        const Option *option = name ? option_find(composer->settings.tables, name) : NULL;
        char *text = option ? json_to_path(cJSON_GetArrayItem(pair, 1)) : NULL;
        Error ignored;
        if (text && is_kept(&(Setting){option, text}, &(Preferences){0}))
            settings_set(&composer->settings, name, text, &ignored);
        free(text);
    }
}

static bool restore_curve(Sliders *sliders, const cJSON *json)
{
    const cJSON *weights = json_get(json, "weights");
    double values[MAX_BLOCKS];
    bool fits = cJSON_GetArraySize(weights) == sliders->blocks.count;
    for (int i = 0; fits && i < sliders->blocks.count; i++)
        fits = isfinite(values[i] = cJSON_GetNumberValue(json_get(weights, sliders->blocks.items[i].name)));
    unsigned before = sliders->version;
    char *origin = fits ? json_to_path(json_get(json, "preset")) : NULL;
    if (fits) {
        sliders_load(sliders, values, origin ? origin : "");
        sliders->history[sliders->now].curves[sliders->active].edited =
            cJSON_IsTrue(json_get(json, "edited"));
    }
    free(origin);
    return sliders->version != before;
}

/* For other files than last time the screen starts afresh, with the old sliders one redo away. */
static bool restore_composer(Composer *composer, const cJSON *json, bool same_inputs)
{
    Panel *panel = &composer->base.panel;
    Sliders *sliders = &composer->base.sliders;
    if (same_inputs)
        restore_options(composer, json_get(json, "options"));
    panel->type->update(panel); /* which gives the sliders the inputs' blocks */
    bool moved = false;
    for (sliders->active = 0; composer->type->curves[sliders->active]; sliders->active++)
        moved |= restore_curve(sliders, cJSON_GetArrayItem(json_get(json, "curves"), sliders->active));
    sliders->active = 0;
    while (!same_inputs && sliders_undo(sliders))
        continue;
    composer->planner.stale = true;
    return moved;
}

/* With `keep`, only tells whether they are the ones that are open. */
static bool restore_inputs(App *app, const cJSON *json, bool lora, bool keep, Lines *problems)
{
    bool same = true;
    for (int slot = 0; slot < (lora ? 1 : PICK_COUNT); slot++) {
        char *path = json_to_path(cJSON_GetArrayItem(json_get(json, "inputs"), slot));
        const char *open = lora ? lora_screen_path(app) : app->picks.slots[slot].path;
        Error error;
        if (keep)
            same &= open ? path && strcmp(open, path) == 0 : slot == PICK_COUNT - 1 || !path;
        if (path && !open && (!keep || same) &&
            !(lora ? lora_screen_open_now(app, path, &error)
                   : picks_read_now(&app->picks, slot, path, &error)))
            lines_add(problems, "%s", error.message);
        free(path);
    }
    const char *family = cJSON_GetStringValue(json_get(json, "family"));
    for (Family candidate = 0; !lora && !app->picks.slots[0].path && family && candidate < FAMILY_COUNT;
         candidate++)
        if (strcmp(family, family_id(candidate)) == 0 && blocks_are_fixed(candidate))
            picks_suit_family(&app->picks, candidate);
    return same;
}

static void restore(Session *session, App *app, const cJSON *json, bool keep_picks, bool keep_lora,
                    bool go_back)
{
    Lines problems = {0};
    const cJSON *merge = json_get(json, "merge"), *lora = json_get(json, "lora");
    bool same_picks = restore_inputs(app, merge, false, keep_picks, &problems),
         same_lora = restore_inputs(app, lora, true, keep_lora, &problems);
    bool merge_moved = restore_composer((Composer *)app->screens[SCREEN_MERGE], merge, same_picks);
    bool lora_moved = restore_composer((Composer *)app->screens[SCREEN_LORA], lora, same_lora);
    if (problems.count || (merge_moved && !same_picks))
        session->merge = (SetAside){cJSON_Duplicate(merge, true), screen_to_json(app, SCREEN_MERGE)};
    if (problems.count || (lora_moved && !same_lora))
        session->lora = (SetAside){cJSON_Duplicate(lora, true), screen_to_json(app, SCREEN_LORA)};
    const char *title = cJSON_GetStringValue(json_get(json, "screen"));
    for (ScreenId id = 0; go_back && title && id < SCREEN_COUNT; id++)
        if (strcmp(title, app->screens[id]->type->title) == 0)
            app_show(app, id);
    bool moved =
        keep_lora ? lora_moved : merge_moved || (!keep_picks && (lora_moved || app->picks.slots[0].path));
    if (problems.count)
        app_say(app, STYLE_WARNING, "the last session is back, but for %s", problems.items[0]);
    else if (moved && same_picks && same_lora)
        app_say(app, STYLE_GOOD, "the last session is back; its jobs are on screen %c",
                app_screen_key(SCREEN_JOBS));
    else if (moved)
        app_say(app, STYLE_DIM, "Ctrl-R brings back the last session's sliders");
    lines_free(&problems);
}

void session_restore(Session *session, App *app, bool keep_picks, bool keep_lora, bool go_back)
{
    Error error;
    char *path = path_in_xdg(XDG_STATE, SESSION_FILE, &error);
    bool present = path && path_exists(path);
    char *text = present ? file_read_text(path, MAX_BYTES, &error) : NULL;
    cJSON *json = text ? json_parse(text, MAX_VALUES, &error) : NULL;
    session->foreign = cJSON_GetNumberValue(json_get(json, "version")) > FORMAT_VERSION;
    if (json && !session->foreign)
        restore(session, app, json, keep_picks, keep_lora, go_back);
    else if (present)
        app_say(app, STYLE_WARNING, "the last session is not restored: %s",
                json ? "it is from a newer sdbench" : error.message);
    /* Until the user acts, a file that could not be read is not replaced. */
    if (present && !keep_picks && !keep_lora)
        cJSON_Delete(take_state(session, app));
    app->touched = !present || keep_picks || keep_lora;
    cJSON_Delete(json);
    free(text);
    free(path);
}
