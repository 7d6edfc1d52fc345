#include "base/path.h"
#include "base/text.h"
#include "cli/arguments.h"
#include "cli/commands.h"
#include "cli/print.h"
#include "config.h"
#include "ops/demo/demo.h"
#include "ui/workbench.h"

#include <locale.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const Command *const commands[] = {
    &inspect_command, &compare_command, &fit_command,      &run_command,    &meh_command,
    &jobs_command,    &presets_command, &settings_command, &doctor_command, NULL};

const Option json_options[] = {
    {.name = "json", .type = OPTION_FLAG, .help = "report as one line of JSON"},
    {0},
};

static const Option workbench_options[] = {
    {.name = "no-mouse", .type = OPTION_FLAG, .help = "leave the mouse to the terminal, for selecting text"},
    {.name = "version", .type = OPTION_FLAG, .help = "print the version"},
    {0},
};

static bool has_terminal(void)
{
    return isatty(STDIN_FILENO) && isatty(STDOUT_FILENO);
}

static bool run_workbench(const Settings *settings, Error *error)
{
    if (settings_given(settings, "version")) {
        puts(PACKAGE_STRING);
        return true;
    }
    const Lines *paths = &settings->operands;
    if (paths->count && !path_exists(paths->items[0]) && !strpbrk(paths->items[0], "./"))
        return fail_usage(error, "\"%s\" is no command, file or folder; see `sdbench --help`",
                          paths->items[0]);
    if (!has_terminal())
        return fail_usage(error, "the workbench needs a terminal (with ssh, add -t); see `sdbench --help`");
    return workbench_run(paths, !settings_given(settings, "no-mouse"), error);
}

static const Command workbench_command = {
    .tables = (const Option *const[]){workbench_options, NULL},
    .run = run_workbench,
};

static bool open_demo(const Settings *settings, Error *error)
{
    if (settings_given(settings, "no-ui") || settings_given(settings, "dry-run") ||
        settings_given(settings, "json") || !has_terminal())
        return true;
    char *folder = demo_folder(settings, error);
    bool ok = folder && workbench_run(&(Lines){&folder, 1}, true, error);
    free(folder);
    return ok;
}

static void print_overview(void)
{
    puts("Usage: sdbench [DIR | A [B [C]] | FILE]   open the workbench on a folder, models, a LoRA or a "
         "recipe\n"
         "       sdbench COMMAND ...                see `sdbench COMMAND --help`\n\n"
         "A terminal workbench for Stable Diffusion weights.\n\nCommands:");
    for (const Operation *const *operation = operations; *operation; operation++)
        print_line(stdout, "  %-16s%s", (*operation)->name, (*operation)->summary);
    for (const Command *const *command = commands; *command; command++)
        print_line(stdout, "  %-16s%s", (*command)->name, (*command)->summary);
}

static void print_help(const Command *command)
{
    if (command->name) {
        print_line(stdout, "Usage: sdbench %s %s%s[options]", command->name, command->operands,
                   *command->operands ? " " : "");
        print_line(stdout, "%s", "");
        print_line(stdout, "%c%s.", command->summary[0] - 'a' + 'A', command->summary + 1);
    } else {
        print_overview();
    }
    arguments_print_help(command->tables);
}

/* How many of the words spell the name, which may have two; 0 if they do not. */
static int words_in_name(const char *name, char **words)
{
    const char *rest = *words ? after_prefix(name, words[0]) : NULL;
    if (rest && !*rest)
        return 1;
    return rest && *rest == ' ' && words[1] && strcmp(rest + 1, words[1]) == 0 ? 2 : 0;
}

/* Steps over the command's name. An operation is a command whose run is the common road. */
static Command find_command(char ***words, const Operation **found)
{
    *found = NULL;
    for (const Operation *const *next = operations; *next; next++) {
        const Operation *operation = *next;
        int length = words_in_name(operation->name, *words);
        if (length) {
            *words += length;
            *found = operation;
            return (Command){operation->name, operation->operands, operation->summary, operation->tables,
                             NULL};
        }
    }
    for (const Command *const *command = commands; *command; command++) {
        if (words_in_name((*command)->name, *words)) {
            ++*words;
            return **command;
        }
    }
    return workbench_command;
}

/* A first word such as "lora" is not a command by itself, and many people have a folder of that name. */
static bool check_group(char **words, Error *error)
{
    char members[256] = "";
    for (const Operation *const *operation = operations; *words && *operation; operation++) {
        const char *rest = after_prefix((*operation)->name, words[0]);
        if (rest && *rest == ' ')
            append(members, sizeof members, "%s%s", *members ? "," : "", rest);
    }
    if (!*members || (words[1] ? words[1][0] == '-' && (path_exists(words[0]) || strstr(words[1], "-h"))
                               : path_exists(words[0])))
        return true;
    return fail_usage(error, "%s takes one of:%s; see `sdbench --help`", words[0], members);
}

/* A recipe's own options come before the defaults, so `run` applies them itself; `meh` has sd-meh's. */
static bool apply_defaults(const Command *command, const Operation *operation, Settings *settings,
                           Error *error)
{
    if (command->run == run_command.run || command->run == meh_command.run || operation == &demo_operation ||
        !option_find(settings->tables, "device"))
        return true;
    Preferences preferences;
    command_load_preferences(&preferences);
    bool ok = preferences_apply(&preferences, settings, error);
    preferences_free(&preferences);
    return ok;
}

static bool run(const Command *command, const Operation *operation, const Settings *settings, Error *error)
{
    if (!operation)
        return command->run(settings, error);
    return command_run_recipe(&(Recipe){operation, *settings}, error) &&
           (operation != &demo_operation || open_demo(settings, error));
}

int main(int argc, char **argv)
{
    setlocale(LC_CTYPE, ""); /* and nothing else, so that numbers keep their point */
    setvbuf(stderr, NULL, _IOLBF, 0);
    signal(SIGXFSZ, SIG_IGN); /* a file size limit is then an error like a full disk */

    const Operation *operation;
    char **words = argv + (argc > 0);
    Command command = find_command(&words, &operation);
    Settings settings = {.tables = command.tables};
    Error error;
    bool help = false;
    bool ok =
        (command.name || check_group(words, &error)) && arguments_parse(words, &settings, &help, &error);
    if (ok && help)
        print_help(&command);
    else
        ok = ok && apply_defaults(&command, operation, &settings, &error) &&
             run(&command, operation, &settings, &error);
    ok = ok &&
         ((fflush(stdout) == 0 && !ferror(stdout)) || fail_errno(&error, "cannot write to standard output"));

    int status = ok ? EXIT_DONE : print_failure(&error, settings_given(&settings, "json"));
    settings_free(&settings);
    return status;
}
