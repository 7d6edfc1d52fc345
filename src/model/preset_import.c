#include "model/preset_import.h"

#include "base/file.h"
#include "base/text.h"
#include "model/weights.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#define SEPARATORS "\t:,;"
#define PADDING " \t,;\"" /* what a spreadsheet makes of empty cells */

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

static void cut_padding(char *line)
{
    for (size_t end = strlen(line); end > 0 && strchr(" \t,;", line[end - 1]); end--)
        line[end - 1] = '\0';
}

/* Where tabs separate the values, each is a cell: an empty one counts, and a comma in one is a decimal. */
static void separate_cells(char *values)
{
    if (strchr(values, '\t') && !strstr(values, ",\t"))
        for (char *tab = values; (tab = strchr(tab, '\t'));)
            *tab = ';';
}

/* MBW's heading, a spreadsheet's own ("name, BASE, IN00, ..."), or Excel's hint at the separator. */
static bool is_heading(const char *name, const char *values)
{
    return strcasecmp(name, "preset_name") == 0 || starts_with(name, "sep=") ||
           (strcasecmp(name, "name") == 0 && values &&
            isalpha((unsigned char)values[strspn(values, PADDING)]));
}

static bool read_line(char *line, Presets *presets, Error *error)
{
    if (!line[strspn(line, PADDING)] || line[strspn(line, PADDING)] == '#')
        return true;
    line += strspn(line, " \t,;");
    if (!strchr(line, '\t') && strstr(line, " #"))
        *strstr(line, " #") = '\0';
    cut_padding(line);
    const char *name = take_name(&line);
    if (is_heading(name, line))
        return true;
    if (!line || !*(line = trim(line)))
        return fail(error, "\"%.40s\" is not a name, a tab or colon, and a list of weights", name);

    Preset preset = {0};
    separate_cells(line);
    return preset_set_name(&preset, name, error) &&
           (weights_parse_preset(line, NULL, &preset, error) || fail_within(error, "%s", name)) &&
           presets_append(presets, &preset, error);
}

static bool read_lines(const char *path, char *text, Presets *presets, Lines *skipped, Error *error)
{
    for (size_t number = 1; text; number++) {
        char *end = text + strcspn(text, "\r\n");
        char *next = *end ? end + 1 + starts_with(end, "\r\n") : NULL;
        *end = '\0';
        if (!read_line(text, presets, error)) {
            if (!skipped || skipped->count == MAX_PRESETS)
                return fail_within(error, "line %zu", number);
            lines_add(skipped, "%s: skipped line %zu: %s", path, number, error->message);
        }
        text = next;
    }
    return true;
}

bool preset_import_read(const char *path, Presets *presets, Lines *skipped, Error *error)
{
    char *text = file_read_text(path, MAX_PRESET_FILE, error);
    if (!text)
        return false;
    bool json = text[strspn(text, " \t\r\n")] == '{';
    bool ok =
        json ? presets_read_json(presets, text, error) : read_lines(path, text, presets, skipped, error);
    free(text);
    if (!ok && !json && !skipped)
        append(error->message, sizeof error->message, "; nothing was imported (--skip-bad imports the rest)");
    if (ok && !json && presets->count == 0)
        ok = fail(error, "holds no presets");
    return ok || fail_within(error, "%s", path);
}
