/* sdbench run: every file is read before the first job starts, and the first failure stops the rest. */
#include "base/text.h"
#include "cli/commands.h"
#include "cli/print.h"
#include "job/job_file.h"

#include <fnmatch.h>
#include <string.h>

static const Option options[] = {
    {.name = "output",
     .letter = 'o',
     .type = OPTION_TEXT,
     .value_name = "OUT",
     .help = "the file to write; a recipe needs it, and a job has its own"},
    {0},
};

/* A job's metadata is set after the globs are dropped, so they are applied to it here. */
static bool drop_from_job(Settings *settings, const Settings *overrides, Error *error)
{
    Settings before;
    bool ok = settings_copy(&before, settings, error);
    settings_unset(settings, "set-meta");
    const char *entry, *glob;
    for (size_t i = 0; ok && (entry = settings_nth(&before, "set-meta", i)); i++) {
        char key[1024] = "";
        append(key, sizeof key, "%.*s", (int)strcspn(entry, "="), entry);
        bool dropped = false;
        for (size_t n = 0; (glob = settings_nth(overrides, "drop-meta", n)); n++)
            dropped |= fnmatch(glob, key, 0) == 0;
        ok = dropped || settings_set(settings, "set-meta", entry, error);
    }
    settings_free(&before);
    return ok;
}

static bool apply_overrides(Recipe *recipe, const Settings *overrides, Error *error)
{
    /* The file's leave to replace was for its own output. */
    if (settings_given(overrides, "output"))
        settings_unset(&recipe->settings, "force");
    if (!drop_from_job(&recipe->settings, overrides, error))
        return false;
    for (size_t i = 0; i < overrides->count; i++)
        if (!settings_set(&recipe->settings, overrides->items[i].option->name, overrides->items[i].text,
                          error))
            return false;
    return true;
}

static bool run(const Settings *settings, Error *error)
{
    Recipes recipes = {0};
    Lines warnings = {0};
    Preferences preferences;
    command_load_preferences(&preferences);
    bool ok = settings->operands.count ||
              fail_usage(error, "run takes recipes, models that hold one, or ai-toolkit jobs");
    for (size_t i = 0; ok && i < settings->operands.count; i++)
        ok = job_file_read(settings->operands.items[i], &preferences.folders, false, &recipes, &warnings,
                           error);
    print_warnings(&warnings);
    if (ok && recipes.count > 1 && settings_given(settings, "output"))
        ok = fail_usage(error, "-o names one output, but there are %zu jobs", recipes.count);
    for (size_t i = 0; ok && i < recipes.count; i++)
        ok = settings_given(settings, "output") || settings_given(&recipes.items[i].settings, "output") ||
             fail_usage(error, "a recipe holds no output path; name one with -o OUT");
    for (size_t i = 0; ok && i < recipes.count; i++) {
        if (i && !settings_given(settings, "json"))
            putchar('\n');
        ok = apply_overrides(&recipes.items[i], settings, error) &&
             preferences_apply(&preferences, &recipes.items[i].settings, error) &&
             command_run_recipe(&recipes.items[i], SAY_ALL, error);
        fflush(stdout);
        if (!ok && recipes.count > 1)
            error_prefix(error, "job %zu of %zu", i + 1, recipes.count);
    }
    lines_free(&warnings);
    recipes_free(&recipes);
    preferences_free(&preferences);
    return ok;
}

const Command run_command = {
    .name = "run",
    .operands = "FILE...",
    .summary = "replay a recipe or a model's own, or run ai-toolkit's rescale jobs",
    .tables = (const Option *const[]){options, sweep_options, device_options, common_options, NULL},
    .run = run,
    .own_defaults = true, /* a recipe's options come first */
};
