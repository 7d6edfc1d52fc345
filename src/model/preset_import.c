#include "model/preset_import.h"

#include "base/file.h"
#include "base/text.h"
#include "model/preset_columns.h"
#include "model/weights.h"

#include <stdlib.h>
#include <string.h>

#define SEPARATORS "\t:,;"
#define PADDING " \t,;\"" /* what a spreadsheet makes of empty cells */

enum {
    MAX_HEADING_LINES = 5
};

/* Takes the first cell off a line. The tools put a tab or a colon after it; a CSV has a comma or semicolon.
 */
static char *take_name(char **line)
{
    char *name = *line;
    if (*name == '"') {
        char *out = name, *in = name + 1;
        for (; *in && (*in != '"' || in[1] == '"'); in += *in == '"' ? 2 : 1)
            *out++ = *in;
        *line = *in ? in + 1 + strspn(in + 1, " ") : in;
        *out = '\0';
        if (!(*line)[strspn(*line, PADDING)] && strpbrk(name, "\t:")) {
            *line = name; /* a whole NAME:VALUES line in one cell */
            return trim(strsep(line, "\t:"));
        }
        char *colon = strrchr(name, ':');
        if (**line == ',' && colon && parse_number(trim(colon + 1), &(double){0})) {
            /* A NAME:VALUES line that a spreadsheet split at its commas. */
            memmove(strchr(colon, '\0'), *line, strlen(*line) + 1);
            *line = colon + 1;
            *colon = '\0';
            return trim(name);
        }
        *line += **line && strchr(SEPARATORS, **line);
        return trim(name);
    }
    /* Before a tab, a colon is part of the name, unless the values start there. */
    size_t colon = strcspn(name, ":"), tab = strcspn(name, "\t");
    bool colon_in_name =
        name[tab] && colon < tab && strspn(name + colon + 1, " 0123456789.,-") < tab - colon - 1;
    name = strsep(line, colon_in_name ? "\t" : SEPARATORS);
    return trim(name);
}

/* A cell that holds a whole list is the weights, and any cells after it are notes. Otherwise each cell is a
 * value: an empty one counts, and a comma in one is a decimal. */
static void separate_cells(char *values)
{
    char *tab = strchr(values, '\t'), *comma = strchr(values, ',');
    if (!tab || strstr(values, ",\t"))
        return;
    if (comma && strchr(comma + 1, ',') && strchr(comma + 1, ',') < tab)
        *tab = '\0';
    for (; (tab = strchr(values, '\t')); values = tab)
        *tab = ';';
}

/* Whether any cell after the line's first is a number, and whether any is a value that LoRA Block Weight
 * fills in from the prompt or by chance. */
static void survey_cells(const char *line, bool *numbers, bool *placeholders)
{
    *numbers = *placeholders = false;
    while ((line = strpbrk(line, SEPARATORS))) {
        line += 1 + strspn(line + 1, " \"[(");
        *numbers |= *line && strchr("0123456789.-", *line);
        const char *rest = *line == 'X' && line[1] && strchr("+-", line[1])
                               ? line + 2 + strspn(line + 2, "0123456789.")
                               : line + (*line != 0);
        *placeholders |=
            *line && strchr("RUX", *line) && strchr(", \"", *rest) && (line[-1] != '\t' || *rest == ',');
    }
}

typedef struct {
    const char *path;
    Presets *presets;
    Lines *warnings;
    size_t line_number;
    Columns columns;
    bool lost; /* a heading was refused, so no row can be trusted */
} Reader;

static bool read_preset(const Reader *reader, char *line, int indent, Error *error)
{
    const char *name = take_name(&line);
    if (!line || !*(line = trim(line)))
        return fail(error, "\"%.40s\" is not a name, a tab or colon, and a list of weights", name);
    if (parse_number(name, &(double){0}))
        return fail(error, "it starts with the number %s, but the preset's name must come first", name);
    Preset preset = {0};
    separate_cells(line);
    if (!preset_set_name(&preset, name, error))
        return false;
    char *arranged = reader->columns.count ? columns_arrange(&reader->columns, line, indent, error) : NULL;
    bool ok = (arranged || !reader->columns.count) &&
              weights_parse_preset(arranged ? arranged : line, NULL, &preset, error);
    free(arranged);
    return (ok || fail_within(error, "%s", name)) && presets_append(reader->presets, &preset, error);
}

static bool has_open_quote(const char *line)
{
    bool open = false;
    for (; *line; line++)
        open ^= *line == '"';
    return open;
}

static bool read_line(Reader *reader, char *line, Error *error)
{
    const char *start = line + strspn(line, PADDING);
    if (!*start || *start == '#' || starts_with(start, "sep="))
        return true;
    const char *whole = line;
    int indent = 0;
    for (; *line && strchr(" \t,;", *line); line++)
        indent += *line != ' ';
    if (!strchr(line, '\t') && strstr(line, " #"))
        *strstr(line, " #") = '\0';
    trim_end(line, " \t,;");

    if (has_open_quote(line))
        return fail(error, "a quote is not closed; a cell must not hold a line break");
    bool numbers, placeholders;
    survey_cells(line, &numbers, &placeholders);
    if (!numbers && !placeholders) {
        Columns named;
        if ((reader->lost = !columns_read_heading(&named, whole, error)))
            return false;
        if (named.count) {
            reader->columns = named;
            return true;
        }
    }
    if (starts_with(start, "preset_name"))
        return true;
    if (!placeholders && (numbers || reader->presets->count || reader->line_number > MAX_HEADING_LINES))
        return read_preset(reader, line, indent, error);
    lines_add(reader->warnings, "%s: skipped line %zu, \"%.24s\": %s", reader->path, reader->line_number,
              line, placeholders ? "R, U and X have no fixed value" : "a heading");
    return true;
}

static bool read_lines(Reader *reader, char *text, bool skip_bad, Error *error)
{
    while (text) {
        char *end = text + strcspn(text, "\r\n");
        char *next = *end ? end + 1 + starts_with(end, "\r\n") : NULL;
        *end = '\0';
        reader->line_number++;
        if (reader->warnings->count > MAX_PRESETS)
            return fail(error, "over %d lines are not presets", MAX_PRESETS);
        if (!read_line(reader, text, error)) {
            if (!skip_bad || reader->lost)
                return fail_within(error, "line %zu", reader->line_number);
            lines_add(reader->warnings, "%s: skipped line %zu: %s", reader->path, reader->line_number,
                      error->message);
        }
        text = next;
    }
    return true;
}

bool preset_import_read(const char *path, Presets *presets, bool skip_bad, Lines *warnings, Error *error)
{
    char *text = file_read_text(path, MAX_PRESET_FILE, error);
    if (!text)
        return false;
    bool json = text[strspn(text, " \t\r\n")] == '{';
    bool ok = json ? presets_read_json(presets, text, error)
                   : read_lines(&(Reader){.path = path, .presets = presets, .warnings = warnings}, text,
                                skip_bad, error);
    free(text);
    if (!ok && !json && !skip_bad)
        append(error->message, sizeof error->message, "; nothing was imported (--skip-bad imports the rest)");
    if (ok && !json && presets->count == 0)
        ok = fail(error, "holds no presets");
    return ok || fail_within(error, "%s", path);
}
