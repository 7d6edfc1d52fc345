/* Reads and changes settings.json. */
#include "recipe/preferences.h"

#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "recipe/recipe.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

enum {
    FORMAT_VERSION = 1,
    MAX_BYTES = 1 << 20,
    MAX_VALUES = 5000
};

const char *const preference_options[] = {"dtype", "device", "threads", "exec", NULL};

static const Option *const tables[] = {device_options, common_options, NULL};

static bool set_default(Preferences *preferences, const char *option, const char *value, Error *error)
{
    if (!equals_any(option, preference_options))
        return fail_usage(error, "\"%.40s\" can have no default; dtype, device, threads and exec can",
                          option);
    settings_unset(&preferences->defaults, option);
    return !value || settings_set(&preferences->defaults, option, value, error);
}

static bool read_folders(Preferences *preferences, const cJSON *folders, Error *error)
{
    if (!cJSON_IsArray(folders))
        return fail(error, "\"folders\" must be a list");
    for (const cJSON *item = folders->child; item; item = item->next) {
        char *written = json_to_path(item);
        if (!written)
            return fail(error, "\"folders\" must be a list of paths");
        char *folder = path_expand_home(written);
        lines_add(&preferences->folders, "%s", folder);
        free(written);
        free(folder);
    }
    return true;
}

static bool read_defaults(Preferences *preferences, const cJSON *defaults, Error *error)
{
    if (!cJSON_IsObject(defaults))
        return fail(error, "\"defaults\" must be a map");
    for (const cJSON *item = defaults->child; item; item = item->next) {
        Label number = format_exact(item->valuedouble);
        if (!cJSON_IsString(item) && !cJSON_IsNumber(item) && !cJSON_IsNull(item))
            return fail(error, "the default of \"%.40s\" must be text or a number", item->string);
        if (!set_default(preferences, item->string, cJSON_IsNumber(item) ? number.text : item->valuestring,
                         error))
            return false;
    }
    return true;
}

static bool read_json(Preferences *preferences, const cJSON *json, Error *error)
{
    if (!cJSON_IsObject(json))
        return fail(error, "not a JSON object");
    if (cJSON_GetNumberValue(json_get(json, "version")) > FORMAT_VERSION)
        return fail(error, "it is from a newer sdbench");
    bool ok = true;
    for (const cJSON *item = json->child; ok && item; item = item->next) {
        if (strcmp(item->string, "folders") == 0)
            ok = read_folders(preferences, item, error);
        else if (strcmp(item->string, "defaults") == 0)
            ok = read_defaults(preferences, item, error);
        else if (!equals_any(item->string, LIST("format", "version")))
            ok = fail(error, "\"%.40s\" is not \"folders\" or \"defaults\"", item->string);
    }
    return ok;
}

bool preferences_load(Preferences *preferences, Error *error)
{
    *preferences = (Preferences){.defaults.tables = tables};
    char *path = path_in_xdg(XDG_CONFIG, PREFERENCES_FILE, error);
    if (!path || !path_exists(path)) {
        free(path);
        return true;
    }
    file_make_private(path); /* an editor or an earlier release may have left it readable by all */
    char *text = file_read_text(path, MAX_BYTES, error);
    bool blank = text && !*trim(text);
    cJSON *json = text && !blank ? json_parse(text, MAX_VALUES, error) : NULL;
    bool ok = blank || (json && read_json(preferences, json, error));
    if (!ok && text)
        error_prefix(error, "%s", path);
    if (!ok) {
        error->kind = ERROR_FAILED;
        preferences_free(preferences);
    }
    cJSON_Delete(json);
    free(text);
    free(path);
    return ok;
}

void preferences_free(Preferences *preferences)
{
    lines_free(&preferences->folders);
    settings_free(&preferences->defaults);
}

bool preferences_apply(const Preferences *preferences, Settings *settings, Error *error)
{
    for (size_t i = 0; i < preferences->defaults.count; i++) {
        const Setting *setting = &preferences->defaults.items[i];
        const char *name = setting->option->name;
        if (writes_recipe(settings) && equals_any(name, LIST("dtype", "exec")))
            continue; /* those are for a final model */
        if (option_find(settings->tables, name) && !settings_given(settings, name) &&
            !settings_set(settings, name, setting->text, error))
            return false;
    }
    return true;
}

cJSON *preferences_to_json(const Preferences *preferences)
{
    cJSON *json = cJSON_CreateObject();
    cJSON_AddStringToObject(json, "format", "sdbench-settings");
    json_add_number(json, "version", FORMAT_VERSION);
    cJSON *folders = cJSON_AddArrayToObject(json, "folders");
    for (size_t i = 0; i < preferences->folders.count; i++)
        cJSON_AddItemToArray(folders, json_from_path(preferences->folders.items[i]));
    cJSON *defaults = cJSON_AddObjectToObject(json, "defaults");
    for (size_t i = 0; i < preferences->defaults.count; i++)
        cJSON_AddStringToObject(defaults, preferences->defaults.items[i].option->name,
                                preferences->defaults.items[i].text);
    return json;
}

typedef struct {
    const char *option, *value, *folder;
    bool keep;
} Change;

static bool change_folders(Lines *folders, const Change *change, Error *error)
{
    Lines kept = {0};
    for (size_t i = 0; i < folders->count; i++)
        if (strcmp(folders->items[i], change->folder) != 0)
            lines_add(&kept, "%s", folders->items[i]);
    bool found = kept.count < folders->count;
    if (change->keep)
        lines_add(&kept, "%s", change->folder);
    lines_free(folders);
    *folders = kept;
    return change->keep || found || fail(error, "%s is not a model folder", change->folder);
}

/* The command can hold a token. The folder hides a new file until that has its own rights. */
static bool save_privately(const char *path, const Preferences *preferences, Error *error)
{
    char *folder = path_folder(path);
    file_make_private(folder);
    free(folder);
    bool ok = output_save_json(path, preferences_to_json(preferences),
                               (OutputPolicy){.replace = true, .sync = true}, error);
    file_make_private(path);
    return ok;
}

/* A file that cannot be read is never overwritten. */
static bool apply_change(const Change *change, Error *error)
{
    char *path = path_in_xdg(XDG_CONFIG, PREFERENCES_FILE, error);
    int lock = path ? file_lock_beside(path, error) : -1;
    Preferences preferences = {0};
    bool ok = lock >= 0 && preferences_load(&preferences, error) &&
              (change->folder ? change_folders(&preferences.folders, change, error)
                              : set_default(&preferences, change->option, change->value, error)) &&
              save_privately(path, &preferences, error);
    if (lock >= 0)
        close(lock);
    preferences_free(&preferences);
    free(path);
    return ok;
}

bool preferences_set(const char *option, const char *value, Error *error)
{
    return apply_change(&(Change){.option = option, .value = value}, error);
}

bool preferences_keep_folder(const char *folder, bool keep, Error *error)
{
    return apply_change(&(Change){.folder = folder, .keep = keep}, error);
}
