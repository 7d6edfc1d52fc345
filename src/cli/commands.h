/* The subcommands. Each prints its own result, and leaves a failure to main(). */
#pragma once

#include "job/preferences.h"
#include "job/recipe.h"

typedef struct {
    const char *name, *operands, *summary;
    const Option *const *tables;
    bool (*run)(const Settings *settings, Error *error);
} Command;

extern const Command inspect_command, compare_command, fit_command, run_command, jobs_command,
    presets_command, settings_command, meh_command, doctor_command;

extern const Option json_options[];

/* Prints the plan with --dry-run; otherwise runs the job with a progress bar, until it ends or Ctrl-C. */
bool command_run_recipe(const Recipe *recipe, Error *error);

/* The same, saying less. */
typedef enum {
    SAY_ALL,
    SAY_WARNINGS,
    SAY_ERRORS
} Verbosity;

bool command_run_recipe_saying(const Recipe *recipe, Verbosity verbosity, Error *error);

/* A file that cannot be read is a warning. */
void command_load_preferences(Preferences *preferences);
