#include "ui/output_name.h"

#include "base/path.h"
#include "base/text.h"
#include "job/sweep.h"
#include "ui/screens.h"

#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* "mix_v1.5" has no extension, but "mix.ckpt" has. */
static char *complete_name(const char *path, const char *name)
{
    if (path_is_folder(path) || !*path_name(path))
        return path_join(path, name);
    if (format_of_output(path) != FORMAT_NONE)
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

/* Whether a sweep to this name may have written some file already. */
static bool matches_a_file(const char *path)
{
    char pattern[2 * PATH_MAX] = "";
    size_t used = 0;
    for (; *path && used + 2 < sizeof pattern; path++) {
        bool place = starts_with(path, SWEEP_PLACE);
        if (strchr("*?[\\", *path))
            pattern[used++] = '\\';
        pattern[used++] = *(place ? "*" : path);
        path += place;
    }
    glob_t found;
    bool any = glob(pattern, GLOB_NOSORT, NULL, &found) == 0;
    globfree(&found);
    return any;
}

static bool is_taken(const char *path, const App *app)
{
    for (const Job *job = app->queue.first; job; job = job->next) {
        const char *output = settings_nth(&job->recipe.settings, "output", 0);
        if (!job_is_over(job) && output && strcmp(output, path) == 0)
            return true;
    }
    /* A config of that name belongs to another model. */
    char *config = path_with_extension(path, ".yaml");
    bool taken = (strstr(path, SWEEP_PLACE) && matches_a_file(path)) || path_exists(path) ||
                 (config && path_exists(config)) || jobs_screen_awaits(app, path);
    free(config);
    return taken;
}

static char *numbered(const char *path, const App *app)
{
    const char *extension = path_extension(path);
    char *candidate = strdup(path);
    for (int number = 2; candidate && is_taken(candidate, app); number++) {
        free(candidate);
        if (asprintf(&candidate, "%.*s-%d%s", (int)(extension - path), path, number, extension) < 0)
            return NULL;
    }
    return candidate;
}

char *output_name_for(const char *path, const Settings *settings, const App *app)
{
    const char *sweep = settings_text(settings, "sweep");
    char ending[96] = "";
    if (sweep && !strstr(path_name(path), SWEEP_PLACE)) {
        int length = starts_with(sweep, SWEEP_EACH_BLOCK) ? 0 : (int)LESSER(strcspn(sweep, "=/ "), 32);
        append(ending, sizeof ending, "%s%.*s-" SWEEP_PLACE, length ? "-" : "", length, sweep);
    }
    append(ending, sizeof ending, "%s", path_extension(path));
    char *named = path_with_extension(path, ending);
    if (!named || settings_given(settings, "force"))
        return named;
    char *free_name = numbered(named, app);
    free(named);
    return free_name;
}
