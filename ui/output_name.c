#include "ui/output_name.h"

#include "base/path.h"
#include "base/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* "mix_v1.5" has no extension, but "mix.ckpt" asks for a format, and is left for the caller to judge. */
static char *complete_name(const char *path, const char *name)
{
    static const char *const formats[] = {SAFETENSORS_EXTENSION, ".ckpt", ".pt"};
    if (path_is_folder(path) || !*path_name(path))
        return path_join(path, name);
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        if (ends_with_any_case(path, formats[i]))
            return strdup(path);
    char *completed;
    return asprintf(&completed, "%s" SAFETENSORS_EXTENSION, path) < 0 ? NULL : completed;
}

char *output_name_from_text(const char *text, const char *name, Error *error)
{
    char *expanded = path_expand_home(text);
    char *completed = expanded ? complete_name(expanded, name) : NULL;
    char *absolute = completed ? path_absolute(completed) : NULL;
    if (!absolute)
        error_set_errno(error, "the folder of %s", text);
    free(expanded);
    free(completed);
    return absolute;
}

static bool is_taken(const char *path, const Queue *queue)
{
    for (const Job *job = queue->first; job; job = job->next) {
        const char *output = settings_nth(&job->recipe.settings, "output", 0);
        if (!job_is_over(job) && output && strcmp(output, path) == 0)
            return true;
    }
    /* A config of that name belongs to another model. */
    char *config = path_with_extension(path, ".yaml");
    bool taken = path_exists(path) || (config && path_exists(config));
    free(config);
    return taken;
}

char *output_name_numbered(const char *path, const Queue *queue)
{
    const char *extension = path_extension(path);
    char *candidate = strdup(path);
    for (int number = 2; candidate && is_taken(candidate, queue); number++) {
        free(candidate);
        if (asprintf(&candidate, "%.*s-%d%s", (int)(extension - path), path, number, extension) < 0)
            return NULL;
    }
    return candidate;
}
