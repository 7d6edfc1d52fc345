/* Reads just enough of the shell's syntax to tell where an appended argument would land. */
#include "ops/shell_line.h"

#include "base/text.h"

#include <string.h>

#define BLANKS " \t\r\n"

typedef struct {
    bool places_path, unfinished, ambiguous, has_program;
} ShellSyntax;

static bool is_assignment(const char *word)
{
    size_t name = strspn(word, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_");
    return name && word[name] == '=';
}

static bool is_path(const char *text)
{
    const char *name = after_prefix(text, "${") ? text + 2 : after_prefix(text, "$");
    return name && *name && strchr("1@*", *name);
}

/* For a character outside quotes, in a line that begins with `previous` as a blank. */
static void note_bare(ShellSyntax *syntax, const char *at, char previous)
{
    bool starts_word = strchr(BLANKS, previous) && !strchr(BLANKS, *at);
    bool ends_line = !at[1 + strspn(at + 1, BLANKS)];
    syntax->has_program |= starts_word && !is_assignment(at);
    syntax->ambiguous |= strchr("|;", *at) || (*at == '\n' && !ends_line && syntax->has_program) ||
                         (*at == '&' && !strchr("<>", previous)) || (starts_word && *at == '#') ||
                         starts_with(at, "{}");
    syntax->unfinished |= ends_line && strchr("<>(\\", *at);
}

static ShellSyntax syntax_of(const char *text)
{
    ShellSyntax syntax = {0};
    char quote = '\0', previous = ' ';
    for (; *text; previous = *text++) {
        syntax.places_path |= quote != '\'' && is_path(text);
        if (!quote)
            note_bare(&syntax, text, previous);
        if (*text == '\\' && quote != '\'' && text[1])
            text++;
        else if (quote ? *text == quote : strchr("'\"", *text) != NULL)
            quote = (char)(quote ? '\0' : *text);
    }
    syntax.unfinished |= quote != '\0';
    return syntax;
}

bool shell_line_places_path(const char *text)
{
    return syntax_of(text).places_path;
}

bool shell_line_check(const char *text, Error *error)
{
    ShellSyntax syntax = syntax_of(text);
    if (syntax.unfinished || !syntax.has_program)
        return fail_usage(error, "the command is not complete");
    return syntax.places_path || !syntax.ambiguous ||
           fail_usage(error, "write \"$1\" where the output's path goes, as in 'render \"$1\" | tee log'");
}
