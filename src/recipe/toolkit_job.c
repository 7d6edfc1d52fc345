/* ai-toolkit's jobs as recipes. Only its rescale_lora process has a counterpart here. */
#include "recipe/internal.h"

#include "base/memory.h"
#include "base/memory_file.h"
#include "base/path.h"
#include "base/text.h"
#include "base/unicode.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_NAME_BYTES = 255,
    MAX_TEXT_BYTES = 32 << 20,
    ENTRY_BYTES = 64 /* what an entry of meta takes besides its text */
};

typedef struct {
    const Lines *anchored;
    const cJSON *meta;
    const char *name; /* stands for "[name]" */
    size_t bytes;     /* of the text made so far, which names and processes multiply */
    Allowed allowed;
    Arena arena;
} ToolkitReader;

static bool spend(ToolkitReader *reader, size_t bytes, Error *error)
{
    return (reader->bytes += bytes) <= MAX_TEXT_BYTES ||
           fail(error, "over the limit of 32 MiB of text, with its names and meta spelt out");
}

/* cJSON_Compare() takes twice as long for each level of nesting. */
static bool are_equal(const cJSON *a, const cJSON *b)
{
    char *first = json_print(a, false), *second = json_print(b, false);
    bool equal = strcmp(first, second) == 0;
    free(first);
    free(second);
    return equal;
}

/* Python would silently take the last of two values. */
static bool find(const cJSON *map, const char *key, const cJSON **found, Error *error)
{
    *found = NULL;
    for (const cJSON *item = map && cJSON_IsObject(map) ? map->child : NULL; item; item = item->next) {
        if (strcmp(item->string, key) != 0)
            continue;
        if (*found && !are_equal(*found, item))
            return fail(error, "%s is given twice, with different values", key);
        *found = item;
    }
    if (cJSON_IsNull(*found))
        *found = NULL;
    return true;
}

static bool write_text(ToolkitReader *reader, FILE *out, const char *text, size_t length, Error *error)
{
    if (!spend(reader, length, error))
        return false;
    fwrite(text, 1, length, out);
    return true;
}

static bool write_variable(ToolkitReader *reader, FILE *out, const char *name, size_t length, Error *error)
{
    char *copy = xstrndup(name, length);
    const char *value = getenv(copy);
    free(copy);
    return value ? write_text(reader, out, value, strlen(value), error)
                 : fail(error, "the environment variable %.*s is not set", (int)MIN(length, 80), name);
}

/* Replaces ${VARIABLE} and [name], within a value, so that neither can change the file's structure. */
static char *expand(ToolkitReader *reader, const char *text, Error *error)
{
    MemoryFile file;
    memory_file_open(&file);
    bool ok = true;
    const char *last_brace = strrchr(text, '}');
    for (size_t length; ok && *text; text += length) {
        if (starts_with(text, "${") && last_brace && text < last_brace) {
            length = strcspn(text, "}") + 1;
            ok = write_variable(reader, file.out, text + 2, length - strlen("${}"), error);
        } else if (reader->name && starts_with(text, "[name]")) {
            length = strlen("[name]");
            ok = write_text(reader, file.out, reader->name, strlen(reader->name), error);
        } else {
            length = 1 + strcspn(text + 1, "$[");
            ok = write_text(reader, file.out, text, length, error);
        }
    }
    char *expanded = memory_file_close(&file);
    if (!ok)
        free(expanded);
    return ok ? expanded : NULL;
}

/* NOLINTNEXTLINE(misc-no-recursion): the parsers limit the depth */
static bool expand_tree(ToolkitReader *reader, cJSON *json, Error *error)
{
    if (cJSON_IsString(json)) {
        char *text = expand(reader, json->valuestring, error);
        if (!text)
            return false;
        cJSON_SetValuestring(json, text);
        free(text);
    }
    for (cJSON *item = json->child; item; item = item->next)
        if (!expand_tree(reader, item, error))
            return false;
    return true;
}

/* A string as it is, and anything else as JSON. */
static const char *text_of(ToolkitReader *reader, const cJSON *value)
{
    if (cJSON_IsString(value))
        return value->valuestring;
    char *printed =
        cJSON_IsNumber(value) ? xstrdup(format_exact(value->valuedouble).text) : json_print(value, false);
    const char *text = arena_printf(&reader->arena, "%s", printed);
    free(printed);
    return text;
}

/* Without a default the key is required. */
static const char *get_text(ToolkitReader *reader, const cJSON *map, const char *key,
                            const char *default_value, Error *error)
{
    const cJSON *value;
    if (!find(map, key, &value, error))
        return NULL;
    if (!value && !default_value)
        error_set(error, ERROR_FAILED, "%s is missing", key);
    else if (cJSON_IsArray(value) || cJSON_IsObject(value))
        error_set(error, ERROR_FAILED,
                  "%s must be one value, not a list or map; text that starts with [ or { needs quotes", key);
    else
        return value ? text_of(reader, value) : default_value;
    return NULL;
}

static bool get_flag(ToolkitReader *reader, const cJSON *map, const char *key, bool *flag, Error *error)
{
    const char *text = get_text(reader, map, key, "false", error);
    if (!text)
        return false;
    *flag = equals_any(text, LIST("true", "True", "TRUE", "yes", "1"));
    return *flag || equals_any(text, LIST("false", "False", "FALSE", "no", "0")) ||
           fail(error, "%s is \"%.40s\", not true or false", key, text);
}

static bool add_meta(ToolkitReader *reader, Settings *settings, const char *key, const char *value,
                     Error *error)
{
    if (!*key || strchr(key, '='))
        return fail(error, "the meta key \"%.40s\" is empty or holds \"=\"", key);
    if (!spend(reader, strlen(key) + strlen(value) + ENTRY_BYTES, error))
        return false;
    return settings_set(settings, "set-meta", arena_printf(&reader->arena, "%s=%s", key, value), error);
}

static bool set_metadata(ToolkitReader *reader, const cJSON *process, Settings *settings, Error *error)
{
    bool replace, xl, v2;
    const cJSON *meta = reader->meta;
    if (!get_flag(reader, process, "replace_meta", &replace, error) ||
        !get_flag(reader, process, "is_xl", &xl, error) || !get_flag(reader, process, "is_v2", &v2, error))
        return false;
    if (!replace)
        return true;
    if (meta && !cJSON_IsObject(meta))
        return fail(error, "meta must be a map");
    for (const cJSON *item = meta ? meta->child : NULL; item; item = item->next) {
        /* Hashes pasted from the old file would be stale. */
        if (starts_with_any(item->string, LIST("sshs_", "modelspec.hash_")))
            continue;
        if (!add_meta(reader, settings, item->string, text_of(reader, item), error))
            return false;
    }
    return settings_set(settings, "replace-meta", "", error) &&
           (!v2 || add_meta(reader, settings, "ss_v2", "true", error)) &&
           add_meta(reader, settings, "ss_base_model_version",
                    v2   ? "sd_2.1"
                    : xl ? "sdxl_1.0"
                         : "sd_1.5",
                    error);
}

/* A message about an option is about the key that stands for it. */
static bool set_option(Settings *settings, const char *option, const char *key, const char *text,
                       Error *error)
{
    if (settings_set(settings, option, text, error))
        return true;
    Error cause = *error;
    const char *colon = strstr(cause.message, ": ");
    return fail(error, "%s: %.4000s", key, colon ? colon + 2 : cause.message);
}

static bool set_paths(ToolkitReader *reader, const cJSON *process, Settings *settings, Error *error)
{
    const char *input = get_text(reader, process, "input_path", NULL, error);
    const char *output = input ? get_text(reader, process, "output_path", NULL, error) : NULL;
    if (!output)
        return false;
    if (!utf8_is_safe(input) || !utf8_is_safe(output) || strchr(output, '\\'))
        return fail(error, "%s holds a backslash or control character; write its folders with /",
                    utf8_is_safe(input) ? "output_path" : "input_path");
    char *from = path_expand_home(input), *to = path_expand_home(output);
    settings_add_operand(settings, from);
    bool ok = set_option(settings, "output", "output_path", to, error) &&
              settings_set(settings, "parents", "", error);
    free(from);
    free(to);
    return ok;
}

static bool read_process(ToolkitReader *reader, const cJSON *process, Settings *settings, Error *error)
{
    static const struct {
        const char *key, *option, *default_value;
    } values[] = {{"current_weight", "current", NULL},
                  {"target_weight", "target", NULL},
                  {"scale_target", "scale-target", "up_down"},
                  {"save_dtype", "dtype", "fp16"}};
    const char *type = get_text(reader, process, "type", NULL, error);
    if (!type || strcmp(type, "rescale_lora") != 0)
        return type && fail(error, "its type is \"%.40s\", but only rescale_lora can be run", type);
    /* The last three mean something to ai-toolkit, but not to the output. */
    if (!json_check_known(process,
                          LIST("type", "input_path", "output_path", "current_weight", "target_weight",
                               "scale_target", "save_dtype", "replace_meta", "is_xl", "is_v2", "name",
                               "device", "performance_log_every"),
                          "rescale_lora", reader->allowed, error))
        return false;
    for (size_t i = 0; i < COUNT_OF(values); i++) {
        const char *text = get_text(reader, process, values[i].key, values[i].default_value, error);
        if (!text || !set_option(settings, values[i].option, values[i].key, text, error))
            return false;
    }
    return set_paths(reader, process, settings, error) && set_metadata(reader, process, settings, error);
}

/* A key at the top may be there only to hold YAML's anchors. */
static bool check_outer_keys(const ToolkitReader *reader, cJSON *job, const cJSON *config, Error *error)
{
    const char *const *keys = LIST("job", "config", "meta");
    for (size_t i = 0; i < reader->anchored->count; i++)
        if (!equals_any(reader->anchored->items[i], keys))
            cJSON_DeleteItemFromObjectCaseSensitive(job, reader->anchored->items[i]);
    return json_check_known(job, keys, "the top of a job", reader->allowed, error) &&
           json_check_known(config, LIST("name", "process", "device", "training_folder"), "config",
                            reader->allowed, error);
}

static bool read_job(ToolkitReader *reader, cJSON *job, Recipes *recipes, Error *error)
{
    const cJSON *config, *processes;
    if (!cJSON_IsObject(job) || !json_get(job, "job"))
        return fail(error, "not a recipe, and not an ai-toolkit job: it has no \"job: mod\"");
    const char *kind = get_text(reader, job, "job", NULL, error);
    if (!kind || strcmp(kind, "mod") != 0)
        return kind &&
               fail(error, "its job is \"%.40s\", but only \"mod\", with rescale_lora, can be run", kind);
    if (!find(job, "config", &config, error) || !find(config, "process", &processes, error))
        return false;
    if (!processes || !cJSON_IsArray(processes) || !processes->child)
        return fail(error, "config needs a process list, each item starting with \"- type: rescale_lora\"");
    if (!check_outer_keys(reader, job, config, error))
        return false;
    const char *written = get_text(reader, config, "name", NULL, error);
    char *name = written ? expand(reader, written, error) : NULL;
    if (!name)
        return fail_within(error, "config");
    reader->name = name;
    bool ok = (strlen(name) <= MAX_NAME_BYTES || fail(error, "the name is over the limit of 255 bytes")) &&
              expand_tree(reader, job, error) && find(job, "meta", &reader->meta, error);
    int number = 1;
    for (const cJSON *process = processes->child; ok && process; process = process->next, number++) {
        Recipe *recipe = recipes_add(recipes);
        *recipe = recipe_for(&rescale_operation);
        ok = read_process(reader, process, &recipe->settings, error) ||
             fail_within(error, "process %d", number);
    }
    free(name);
    return ok;
}

bool toolkit_job_read(cJSON *job, const Lines *anchored, Allowed allowed, Recipes *recipes, Error *error)
{
    ToolkitReader reader = {.anchored = anchored, .allowed = allowed};
    bool ok = read_job(&reader, job, recipes, error);
    arena_free(&reader.arena);
    return ok;
}
