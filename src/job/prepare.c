/* Everything that comes before the first write: building the steps, adding the outputs, and the checks on
 * those. */
#include "job/prepare.h"

#include "base/array.h"
#include "base/path.h"
#include "base/text.h"
#include "format/diffusers/diffusers.h"
#include "recipe/chain.h"
#include "recipe/job_file.h"
#include "recipe/sweep.h"
#include "recipe/write.h"

#include <stdlib.h>
#include <string.h>

static bool check_required(const Recipe *recipe, Error *error)
{
    const Operation *operation = recipe->operation;
    const Option *option;
    for (size_t i = 0; (option = option_at(operation->tables, i)); i++)
        if (option->flags & OPTION_REQUIRED && !settings_given(&recipe->settings, option->name))
            return fail_usage(error, "%s needs -%c %s, %s", operation->name, option->letter,
                              option->value_name, option->help);
    return true;
}

/* New weights beside a component's own would be loaded in their place. */
static bool is_part_of_folder(const char *path, const ModelFolder *folder, Arena *arena)
{
    char *parent = path_folder(path);
    bool found = false;
    for (const FolderComponent *part = folder->components; part < folder->components + folder->count;
         part++) {
        const char *place = component_path(folder, part, "", arena);
        found |= *path_name(path)
                     ? is_component_file_name(path_name(path)) && path_is_same_file(parent, place)
                     : folder->index && path_is_within(path, place);
    }
    free(parent);
    return found;
}

/* An input may be replaced as a whole, but not in part, nor along with a folder that it lies in. */
static bool check_inputs_stay_whole(Plan *plan, const char *path, Error *error)
{
    for (size_t i = 0; i < plan->file_count; i++) {
        const TensorFile *file = &plan->files[i]->model.file;
        for (size_t k = 0; k < file->shard_count; k++)
            if (path_is_same_file(path, file->shards[k].path))
                return fail(error, "%s is a shard of the input %s; choose another name", path, file->path);
        if (file->folder && is_part_of_folder(path, file->folder, &plan->graph.arena))
            return fail(error, "%s would be a part of the input %s; choose another name", path, file->path);
        if (path_is_folder(path) && !*path_name(path) && !tensor_file_is_at(file, path) &&
            path_is_within(file->folder ? file->folder->path : file->path, path))
            return fail(error, "%s holds the input %s; choose another name", path, file->path);
    }
    return true;
}

static void warn_of_replaced_inputs(Plan *plan)
{
    for (size_t i = 0; i < plan->stream.sink_count; i++)
        if (plan_reads(plan, plan->stream.sinks[i].path))
            lines_add(&plan->warnings, "this replaces the input %s",
                      path_last_name(plan->stream.sinks[i].path));
}

static bool check_sink(const Sink *sink, uint64_t bytes, bool replace, Error *error)
{
    return sink->format->id == FORMAT_FOLDER
               ? output_check_folder(sink->path, &sink->layout.folder, bytes, replace, error)
               : output_check(sink->path, bytes, replace, error);
}

static bool check_outputs(Plan *plan, bool replace, Error *error)
{
    for (size_t i = 0; i < plan->stream.sink_count; i++)
        if (!check_inputs_stay_whole(plan, plan->stream.sinks[i].path, error))
            return false;
    if (plan->new_folder && !path_exists(plan->new_folder))
        return true; /* reserving the files will find a full disk */
    for (size_t i = 0; i < plan->stream.sink_count; i++)
        if (!check_sink(&plan->stream.sinks[i], stream_output_bytes(&plan->stream), replace, error))
            return false;
    warn_of_replaced_inputs(plan);
    for (size_t i = 0; i < plan->recipe_count; i++)
        if (!recipe_file_check_replaceable(plan->recipes[i].path, error) ||
            !output_check(plan->recipes[i].path, strlen(plan->recipes[i].text), replace, error))
            return false;
    for (const Sidecar *config = plan->sidecars; config < plan->sidecars + plan->sidecar_count; config++) {
        if (config->foreign && !replace)
            return fail(error,
                        "%s exists, and web UIs would take it for the output's config; choose another name, "
                        "or use --force to rename it",
                        config->path);
        if (!output_check(config->path, config->size, replace, error))
            return false;
    }
    return true;
}

/* A recipe's steps are built too, for their refusals and their resolved weights. */
static bool plan_one(const Recipe *recipe, const char *label, Plan *plan, Error *error)
{
    const char *path = writes_recipe(&recipe->settings) ? settings_text(&recipe->settings, "output") : NULL;
    Step *built[MAX_STEPS], *step = recipe_build_steps(recipe, plan, !path, built, error);
    char *text = step ? recipe_to_text(recipe, built, path, error) : NULL;
    bool ok = text && (path || plan_write(plan, step, text, label, error));
    if (ok && path) {
        Arena *arena = &plan->graph.arena;
        ARRAY_GROW(plan->recipes, plan->recipe_count);
        plan->recipes[plan->recipe_count++] =
            (RecipeOutput){arena_printf(arena, "%s", path), arena_printf(arena, "%s", text),
                           label ? arena_printf(arena, "%s", label) : NULL, step};
    }
    free(text);
    return ok;
}

/* Each output is planned as if alone, so it has the bytes and the recipe that it would have then. */
static bool plan_sweep(const Recipe *recipe, Plan *plan, Error *error)
{
    Sweep sweep;
    bool ok = sweep_expand(recipe, plan, &sweep, error);
    for (size_t i = 0; ok && i < sweep.count; i++)
        ok = plan_one(&sweep.variants[i], sweep.labels[i], plan, error) ||
             fail_within(error, "--sweep %.40s", sweep.labels[i]);
    sweep_free(&sweep);
    return ok;
}

/* The kinds that are about reading a recipe do not come up again. */
static void warn_of_allowed_kinds(Plan *plan)
{
    for (Allow kind = ALLOW_NONE + 1; kind < ALLOW_COUNT; kind++)
        if (allows(plan->allowed, kind) && kind != ALLOW_CHANGED_INPUT && kind != ALLOW_INEXACT &&
            kind != ALLOW_UNKNOWN_KEY)
            lines_add(&plan->warnings,
                      "a recipe does not hold --allow %s; give it again where the recipe is used",
                      allow_name(kind));
}

bool job_prepare(const Recipe *given, Plan *plan, Error *error)
{
    *plan = (Plan){.allowed = allowed_kinds(&given->settings)};
    Recipe recipe;
    const Settings *settings = &recipe.settings;
    recipe_copy(&recipe, given);
    bool ok =
        recipe_expand(&recipe, (Allowed){plan->allowed, &plan->warnings}, error) &&
        check_required(&recipe, error) &&
        (recipe_has_sweep(&recipe) ? plan_sweep(&recipe, plan, error) : plan_one(&recipe, NULL, plan, error));
    if (plan->recipe_count)
        warn_of_allowed_kinds(plan);
    if (ok && settings_given(settings, "parents")) {
        char *output = path_without_slash(settings_text(settings, "output")), *folder = path_folder(output);
        free(output);
        plan->new_folder = arena_printf(&plan->graph.arena, "%s", folder);
        free(folder);
    }
    ok = ok && check_outputs(plan, settings_given(settings, "force"), error);
    recipe_free(&recipe);
    return ok;
}
