/* Opens a plan's outputs and configs, and gives them their names once all are whole. */
#include "job/internal.h"

#include "base/memory.h"
#include "base/path.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

enum {
    LOCK_PAUSE_MICROSECONDS = 10000,
    LOCK_TRIES = 500
};

static bool open_sink(Sink *sink, OutputPolicy policy, Error *error)
{
    return sink->format->id == FORMAT_FOLDER
               ? output_open_folder(&sink->output, sink->path, &sink->layout.folder, policy, error)
               : output_open(&sink->output, sink->path, sink->layout.file_size, policy, error);
}

bool commit_open_outputs(Plan *plan, OutputPolicy policy, Error *error)
{
    for (Sink *sink = plan->stream.sinks; sink < plan->stream.sinks + plan->stream.sink_count; sink++)
        if (!sink->output.path && !open_sink(sink, policy, error))
            return false;
    for (size_t i = 0; i < plan->sidecar_count; i++) {
        Sidecar *config = &plan->sidecars[i];
        if (config->data && !config->output.path &&
            !(output_open(&config->output, config->path, config->size, policy, error) &&
              output_write(&config->output, 0, config->data, config->size, error)))
            return false;
    }
    return true;
}

static bool flush_all(const Plan *plan, Error *error)
{
    bool ok = true;
    for (size_t i = 0; ok && i < plan->sidecar_count; i++)
        ok = !plan->sidecars[i].data || output_flush(&plan->sidecars[i].output, error);
    for (size_t i = 0; ok && i < plan->stream.sink_count; i++)
        ok = output_flush(&plan->stream.sinks[i].output, error);
    return ok;
}

/* The first input that an output replaces, or NULL. */
static const TensorFile *replaced_input(const Plan *plan)
{
    for (size_t k = 0; k < plan->file_count; k++)
        for (size_t i = 0; i < plan->stream.sink_count; i++)
            if (tensor_file_is_at(&plan->files[k]->model.file, plan->stream.sinks[i].path))
                return &plan->files[k]->model.file;
    return NULL;
}

/* Two jobs that replace one input take turns from the last look at it to the rename, so that the second sees
 * the first one's file and fails. A lock that is held for seconds is another program's, and is not waited
 * for. */
static void lock_input(const TensorFile *file)
{
    for (int i = 0; i < LOCK_TRIES && flock(file->fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK; i++)
        usleep(LOCK_PAUSE_MICROSECONDS);
}

/* To NAME.old, or the first of NAME.old2 and so on that is free. */
static bool set_aside(const char *path, Arena *arena, Error *error)
{
    const char *aside = NULL;
    for (size_t number = 1; !aside || path_exists(aside); number++)
        aside = arena_printf(arena, "%s" FOREIGN_CONFIG_ENDING "%.0zu", path, number > 1 ? number : 0);
    return rename(path, aside) == 0 || errno == ENOENT || fail_errno(error, "cannot rename %s", path);
}

static bool commit_config(Sidecar *config, Arena *arena, Error *error)
{
    return (!config->foreign || set_aside(config->path, arena, error)) &&
           (!config->data || output_commit(&config->output, error));
}

static bool take_names(Plan *plan, size_t *named, Error *error)
{
    Stream *stream = &plan->stream;
    /* A job that has replaced its input must not simply be run again. */
    out_of_memory_note("; the last job's outputs may be written already");
    for (; *named < stream->sink_count; ++*named) {
        if (output_commit(&stream->sinks[*named].output, error))
            continue;
        if (*named)
            append(error->message, sizeof error->message, "; the %zu before it are written", *named);
        return false;
    }
    for (size_t i = 0; i < plan->sidecar_count; i++)
        if (!commit_config(&plan->sidecars[i], &plan->graph.arena, error))
            return fail_within(error, "the model is written, but its config is not");
    return true;
}

/* Everything that can still fail comes before the first name is taken. */
bool commit_outputs(Plan *plan, const Progress *progress, size_t *named, Error *error)
{
    if (!flush_all(plan, error))
        return false;
    const TensorFile *replaced = replaced_input(plan);
    if (replaced)
        lock_input(replaced);
    bool ok = progress_check(progress, error);
    for (size_t i = 0; ok && i < plan->file_count; i++)
        ok = tensor_file_check_unchanged(&plan->files[i]->model.file, error);
    ok = ok && take_names(plan, named, error);
    if (replaced)
        flock(replaced->fd, LOCK_UN);
    return ok;
}

bool commit_recipes(const Plan *plan, OutputPolicy policy, size_t *named, Error *error)
{
    Output *outputs = xcalloc(plan->recipe_count, sizeof *outputs);
    bool ok = true;
    for (size_t i = 0; ok && i < plan->recipe_count; i++) {
        const RecipeOutput *recipe = &plan->recipes[i];
        size_t size = strlen(recipe->text);
        ok = output_open(&outputs[i], recipe->path, size, policy, error) &&
             output_write(&outputs[i], 0, recipe->text, size, error) && output_flush(&outputs[i], error);
    }
    for (; ok && *named < plan->recipe_count; *named += ok)
        ok = output_commit(&outputs[*named], error);
    if (!ok && *named)
        append(error->message, sizeof error->message, "; the %zu before it are written", *named);
    for (size_t i = 0; i < plan->recipe_count; i++)
        output_close(&outputs[i]);
    free(outputs);
    return ok;
}
