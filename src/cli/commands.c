#include "cli/commands.h"

#include "base/text.h"

#include <string.h>

static const Command *const commands[] = {&inspect_command, &compare_command,  &fit_command,
                                          &run_command,     &meh_command,      &jobs_command,
                                          &presets_command, &settings_command, &doctor_command};

const Option json_options[] = {
    {.name = "json", .type = OPTION_FLAG, .help = "report as one line of JSON"},
    {0},
};

bool command_at(size_t index, Command *command)
{
    for (const Operation *const *next = operations; *next; next++) {
        const Operation *operation = *next;
        if (index-- == 0) {
            *command = (Command){.name = operation->name,
                                 .operands = operation->operands,
                                 .summary = operation->summary,
                                 .tables = operation->tables,
                                 .operation = operation,
                                 .own_defaults = operation == &demo_operation};
            return true;
        }
    }
    if (index < COUNT_OF(commands))
        *command = *commands[index];
    return index < COUNT_OF(commands);
}

/* How many of the words spell the name; 0 if they do not. */
static int words_in_name(const char *name, char **words)
{
    const char *rest = *words ? after_prefix(name, words[0]) : NULL;
    if (rest && !*rest)
        return 1;
    return rest && *rest == ' ' && words[1] && strcmp(rest + 1, words[1]) == 0 ? 2 : 0;
}

Command command_find(char ***words)
{
    Command command;
    for (size_t i = 0; command_at(i, &command); i++) {
        int length = words_in_name(command.name, *words);
        *words += length;
        if (length)
            return command;
    }
    return workbench_command;
}
