#include "job/prepare.h"

#include "base/array.h"
#include "base/path.h"
#include "base/text.h"
#include "format/metadata.h"
#include "format/torch/torch.h"
#include "job/stacking.h"
#include "job/sweep.h"
#include "stream/fuse.h"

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

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

/* Flattening or renaming can make two names one. */
static bool check_names(const Sink *sink, Arena *arena, Error *error)
{
    const char **names = arena_alloc(arena, sink->count, sizeof *names);
    if (!names)
        return fail_memory(error);
    for (size_t i = 0; i < sink->count; i++)
        names[i] = sink->tensors[i].name;
    sort_unless_sorted(names, sink->count, sizeof *names, compare_names);
    for (size_t i = 1; i < sink->count; i++)
        if (strcmp(names[i - 1], names[i]) == 0)
            return fail(error, "%s would have two tensors called %.200s", sink->path, names[i]);
    return true;
}

/* Checkpoints are looked for under "state_dict", and LoRAs and whatever is called .pt at the top. */
static bool lay_out_sink(Plan *plan, Sink *sink, Error *error)
{
    Arena *arena = &plan->stream.arena;
    if (!check_names(sink, arena, error))
        return false;
    if (format_of_output(sink->path) != FORMAT_TORCH)
        return safetensors_lay_out(sink->tensors, sink->count, sink->metadata, arena, &sink->layout, error);
    for (size_t i = 0; i < sink->count; i++) {
        if (torch_dtype_is_recent(sink->tensors[i].dtype)) {
            lines_add(&plan->warnings,
                      "A1111 and older versions of PyTorch refuse %s in a PyTorch file; safetensors is safer",
                      dtype_name(sink->tensors[i].dtype));
            break;
        }
    }
    bool wrapped = ends_with_any_case(sink->path, CHECKPOINT_EXTENSION) && !sink->is_lora;
    return torch_lay_out(sink->tensors, sink->count, sink->metadata, wrapped, arena, &sink->layout, error);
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
             lay_out_sink(plan, sink, error);
    }
    free(text);
    return ok;
}

bool job_lay_out_again(const Recipe *recipe, Plan *plan, size_t index, Error *error)
{
    Sink *sink = &plan->stream.sinks[index];
    const char *stored = cJSON_GetStringValue(json_get(sink->metadata, RECIPE_METADATA_KEY));
    const char *text = arena_printf(&plan->stream.arena, "%s", stored ? stored : "");
    return ((text && edit_metadata(sink, &recipe->settings, text)) || fail_memory(error)) &&
           lay_out_sink(plan, sink, error);
}

/* An input may be replaced, but the rest of a sharded one would be left in ruins. */
static bool check_not_a_shard(const Plan *plan, const char *path, Error *error)
{
    for (const Input *input = plan->inputs; input < plan->inputs + plan->input_count; input++)
        for (size_t i = 0; i < input->model->file.shard_count; i++)
            if (path_is_same_file(path, input->model->file.shards[i].path))
                return fail(error, "%s is a shard of the input %s; choose another name", path,
                            input->model->file.path);
    return true;
}

/* `meh` and ai-toolkit's jobs replace without having been told to. */
static void warn_of_replaced_inputs(Plan *plan)
{
    for (size_t i = 0; i < plan->stream.sink_count; i++)
        if (plan_reads(plan, plan->stream.sinks[i].path))
            lines_add(&plan->warnings, "this replaces the input %s", path_name(plan->stream.sinks[i].path));
}

static bool check_outputs(Plan *plan, bool replace, Error *error)
{
    if (plan->new_folder && !path_exists(plan->new_folder))
        return true; /* reserving the files will find a full disk */
    for (size_t i = 0; i < plan->stream.sink_count; i++)
        if (!check_not_a_shard(plan, plan->stream.sinks[i].path, error) ||
            !output_check(plan->stream.sinks[i].path, stream_output_bytes(&plan->stream), replace, error))
            return false;
    warn_of_replaced_inputs(plan);
    for (size_t i = 0; i < plan->companion_count; i++)
        if (!output_check(plan->companions[i].path, plan->companions[i].size, replace, error))
            return false;
    return true;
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

static bool plan_one(const Recipe *recipe, Plan *plan, Error *error)
{
    return recipe->operation->plan(&recipe->settings, plan, error) && lay_out(recipe, plan, error);
}

/* The whole is reported as its first part, but for the outputs and the warnings. */
static bool absorb(Plan *plan, Plan *part, const char *label, Error *error)
{
    if (plan->stream.sink_count == 0) {
        plan->blocks = part->blocks;
        memcpy(plan->fates, part->fates, sizeof plan->fates);
        lines_extend(&plan->pruned, &part->pruned);
        lines_extend(&plan->notes, &part->notes);
        plan->refuses_overflow = part->refuses_overflow;
        plan->weights = part->weights;
        plan->weights_count = part->weights_count;
        part->weights = NULL;
        plan->details = part->details;
        part->details = NULL;
    }
    plan->needs |= part->needs;
    lines_extend_unique(&plan->warnings, &part->warnings);
    for (; part->companion_count; part->companion_count--) {
        if (!ARRAY_GROW(plan->companions, plan->companion_count))
            return fail_memory(error);
        plan->companions[plan->companion_count++] = part->companions[part->companion_count - 1];
    }
    return ((part->stream.sinks[0].label = arena_printf(&plan->stream.arena, "%s", label)) ||
            fail_memory(error)) &&
           stream_absorb(&plan->stream, &part->stream, error);
}

/* Each output is planned as if alone, so it has the bytes and the recipe that it would have then. */
static bool plan_sweep(const Recipe *recipe, Plan *plan, Error *error)
{
    Sweep sweep;
    bool ok = sweep_expand(recipe, plan, &sweep, error);
    for (size_t i = 0; ok && i < sweep.count; i++) {
        Plan part = {.lender = plan};
        ok = (plan_one(&sweep.variants[i], &part, error) ||
              fail_within(error, "--sweep %.40s", sweep.labels[i])) &&
             absorb(plan, &part, sweep.labels[i], error);
        plan_free(&part);
    }
    sweep_free(&sweep);
    return ok && stream_fuse(&plan->stream, error);
}

/* The file may be another by the time the recipe is replayed. */
static bool inline_files(Settings *settings, Error *error)
{
    for (Setting *setting = settings->items; setting < settings->items + settings->count; setting++) {
        if (!(setting->option->flags & OPTION_INLINED))
            continue;
        char *lines = option_read_text(setting->text, error);
        if (!lines)
            return false;
        free(setting->text);
        setting->text = lines;
    }
    return true;
}

bool job_prepare(const Recipe *given, Plan *plan, Error *error)
{
    *plan = (Plan){0};
    Recipe recipe = recipe_for(given->operation);
    const Settings *settings = &recipe.settings;
    bool ok = check_usage(given, error) && settings_copy(&recipe.settings, &given->settings, error) &&
              inline_files(&recipe.settings, error) && stacking_settle(&recipe, &plan->warnings, error) &&
              (settings_given(settings, "sweep") ? plan_sweep : plan_one)(&recipe, plan, error) &&
              note_new_folder(settings, plan, error) &&
              check_outputs(plan, settings_given(settings, "force"), error);
    settings_free(&recipe.settings);
    return ok;
}
