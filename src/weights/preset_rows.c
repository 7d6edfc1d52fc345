/* Splits a preset file into rows of cells, with libcsv. */
#include "weights/internal.h"

#include "base/memory.h"
#include "base/text.h"

#include <csv.h>
#include <string.h>

typedef struct {
    PresetRow *row;
    bool ended, too_wide;
} Splitter;

static void add_cell(void *bytes, size_t size, void *data)
{
    Splitter *splitter = data;
    PresetRow *row = splitter->row;
    if (row->count == MAX_COLUMNS) {
        splitter->too_wide |= size > 0;
        return;
    }
    char *cell = arena_printf(&row->arena, "%.*s", (int)size, size ? (const char *)bytes : "");
    trim_end(cell, ", \t\r\n");
    row->cells[row->count++] = trim(cell);
    if (*row->cells[row->count - 1]) {
        row->first = row->end ? row->first : row->count - 1;
        row->end = row->count;
    }
}

static void end_row(int terminator, void *data)
{
    (void)terminator;
    ((Splitter *)data)->ended = true;
}

/* Commas may be a list's or decimal marks, so a tab or a semicolon comes first, unless the name already ends
 * at a comma. */
static char choose_separator(const char *line)
{
    bool quoted = false, filled = false, tab = false, semicolon = false;
    char first = '\0';
    for (const char *next = line; *next && (quoted || !strchr("\r\n", *next)); next++) {
        if (tab && !strchr(" \t", *next))
            return '\t';
        quoted ^= *next == '"' && (quoted || next == line || strchr(" \t,;\"", next[-1]));
        tab |= !quoted && filled && *next == '\t';
        semicolon |= !quoted && *next == ';';
        filled |= !strchr(" \t", *next);
        if (!quoted && !first && strchr(":,;", *next))
            first = *next;
    }
    if (first == ',' || (!semicolon && !tab))
        return ',';
    return semicolon ? ';' : '\t';
}

static size_t line_length(const char *text)
{
    size_t length = strcspn(text, "\r\n");
    return length + (starts_with(text + length, "\r\n") ? 2 : text[length] != '\0');
}

static bool split(Rows *rows, struct csv_parser *parser, Splitter *splitter, Error *error)
{
    /* A quoted cell may go on over several lines. */
    for (size_t length; *rows->rest && !splitter->ended; rows->rest += length, rows->lines++) {
        length = line_length(rows->rest);
        if (csv_parse(parser, rows->rest, length, add_cell, end_row, splitter) != length)
            out_of_memory(); /* it is not strict here, so nothing else stops it */
    }
    csv_set_opts(parser, CSV_STRICT | CSV_STRICT_FINI);
    if (csv_fini(parser, add_cell, end_row, splitter) != 0)
        return fail(error, "a quote is not closed");
    if (splitter->too_wide)
        return fail(error, "over the limit of %d cells", MAX_COLUMNS);
    return true;
}

bool rows_next(Rows *rows, PresetRow *row, Error *error)
{
    arena_free(&row->arena);
    row->arena = (Arena){0};
    row->count = row->first = row->end = 0;
    row->line = rows->lines + 1;
    const char *start = rows->rest + strspn(rows->rest, " \t,;");
    if (strchr("\r\n#", *start) || starts_with_any(start, LIST("\"#", "sep=", "\"sep="))) {
        rows->rest += line_length(rows->rest);
        rows->lines++;
        return true;
    }
    struct csv_parser parser;
    csv_init(&parser, 0);
    row->separator = choose_separator(rows->rest);
    csv_set_delim(&parser, (unsigned char)row->separator);
    csv_set_blk_size(&parser, 4096);
    bool ok = split(rows, &parser, &(Splitter){.row = row}, error);
    csv_free(&parser);
    return ok;
}
