#include "job/prepare.h"

#include "base/path.h"
#include "base/text.h"
#include "format/metadata.h"

#include <stdlib.h>
#include <string.h>

static bool check_usage(const Recipe *recipe, Error *error)
{
    const Operation *operation = recipe->operation;
    size_t count = recipe->settings.operands.count;
    if (count < operation->min_operands || count > operation->max_operands)
        return fail_usage(error, "%s takes %s, but %zu argument%s given", operation->name,
                          operation->operands, count, count == 1 ? " was" : "s were");
    const Option *option;
    for (size_t i = 0; (option = option_at(operation->tables, i)); i++)
        if (option->flags & OPTION_REQUIRED && !settings_given(&recipe->settings, option->name))
            return fail_usage(error, "%s needs -%c %s, %s", operation->name, option->letter,
                              option->value_name, option->help);
    return true;
}

/* A broad --drop-meta is aimed at what the input brought along, so the recipe and the fresh hashes go only
 * by a glob that starts with their prefix. `format` stays because loaders insist on it. */
static bool edit_metadata(const Sink *sink, const Settings *settings, const char *recipe)
{
    cJSON *metadata = sink->metadata;
    const char *text;
    for (size_t i = 0; (text = settings_nth(settings, "drop-meta", i)); i++)
        metadata_drop(metadata, text);
    bool ok = metadata_set(metadata, "format", "pt") && metadata_set(metadata, RECIPE_METADATA_KEY, recipe);
    for (const cJSON *item = sink->essential->child; ok && item; item = item->next)
        ok = metadata_set(metadata, item->string, item->valuestring);
    for (size_t i = 0; (text = settings_nth(settings, "drop-meta", i)); i++)
        if (starts_with(text, "sdbench") || starts_with(text, "sshs"))
            metadata_drop(metadata, text);

    for (size_t i = 0; ok && (text = settings_nth(settings, "set-meta", i)); i++) {
        char *key = strndup(text, strcspn(text, "="));
        ok = key && metadata_set(metadata, key, text + strlen(key) + 1);
        free(key);
    }
    return ok;
}

static bool lay_out(const Recipe *recipe, Plan *plan, Error *error)
{
    cJSON *json = recipe_to_json(recipe, plan, error);
    if (!json)
        return false;
    char *text = json_print(json, false);
    cJSON_Delete(json);
    bool ok = text || fail_memory(error);
    Stream *stream = &plan->stream;
    for (size_t i = 0; ok && i < stream->sink_count; i++) {
        Sink *sink = &stream->sinks[i];
        ok = (edit_metadata(sink, &recipe->settings, text) || fail_memory(error)) &&
             safetensors_lay_out(sink->tensors, sink->count, sink->metadata, &stream->arena, &sink->layout,
                                 error);
    }
    free(text);
    return ok;
}

static bool check_outputs(const Plan *plan, bool replace, Error *error)
{
    if (plan->new_folder && !path_exists(plan->new_folder))
        return true; /* reserving the files will find a full disk */
    for (size_t i = 0; i < plan->stream.sink_count; i++)
        if (!output_check(plan->stream.sinks[i].path, stream_output_bytes(&plan->stream), replace, error))
            return false;
    return !plan->companion.path || output_check(plan->companion.path, plan->companion.size, replace, error);
}

static bool note_new_folder(const Settings *settings, Plan *plan, Error *error)
{
    if (!settings_given(settings, "parents"))
        return true;
    char *folder = path_folder(settings_text(settings, "output"));
    plan->new_folder = folder ? arena_printf(&plan->stream.arena, "%s", folder) : NULL;
    free(folder);
    return plan->new_folder || fail_memory(error);
}

bool job_prepare(const Recipe *recipe, Plan *plan, Error *error)
{
    *plan = (Plan){0};
    return check_usage(recipe, error) && recipe->operation->plan(&recipe->settings, plan, error) &&
           note_new_folder(&recipe->settings, plan, error) && lay_out(recipe, plan, error) &&
           check_outputs(plan, settings_given(&recipe->settings, "force"), error);
}
