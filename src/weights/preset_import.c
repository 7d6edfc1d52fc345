/* Tells the presets in a text file from its headings, totals and notes. A first pass learns what the whole
 * file is like, and a second reads the rows. */
#include "weights/preset_import.h"

#include "base/file.h"
#include "base/text.h"
#include "base/unicode.h"
#include "weights/internal.h"
#include "weights/weights.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_HEADING_LINES = 5,
    SHORTEST_LIST = 12,
    FEWEST_NAMED = 3 /* blocks in a heading; fewer may be headings of other things */
};

/* A spreadsheet's heading may name the block of each column, in any order and among other columns. Zeroed, no
 * heading has named any. */
typedef struct {
    int count;
    int of_place[MAX_BLOCKS]; /* the column of each value of a list */
} Columns;

static bool names_a_block(const char *cell)
{
    Blocks blocks;
    for (Family family = 0; family < family_count(); family++) {
        if (!blocks_are_fixed(family))
            continue;
        blocks_of_family(&blocks, family);
        if (blocks_find(&blocks, cell) != NO_BLOCK)
            return true;
    }
    return false;
}

/* Spreading a list of marks over the blocks shows which of its places each block takes. */
static bool place_columns(Columns *columns, const PresetRow *row, Error *error)
{
    Family family;
    Blocks blocks;
    double marks[MAX_BLOCKS], spread[MAX_BLOCKS];
    if (!weight_list_family(columns->count, &family))
        return fail(error, "the heading names %d blocks", columns->count) || weight_list_name_lengths(error);
    blocks_of_family(&blocks, family);
    for (int place = 0; place < columns->count; place++)
        marks[place] = 2 + place * place; /* none is their mean, or a usual weight */
    if (!weight_list_apply(marks, columns->count, &blocks, weight_list_use(columns->count), spread, NULL,
                           error))
        return false;
    /* A heading over the values alone has no cell for the names. */
    int shift = names_a_block(row->cells[0]);
    for (int place = 0; place < columns->count; place++) {
        int column = 0;
        for (int block; column < row->count; column++)
            if ((block = blocks_find(&blocks, row->cells[column])) != NO_BLOCK &&
                spread[block] == marks[place])
                break;
        if (column == row->count)
            return fail(error, "the heading names other blocks than a list of %d has", columns->count);
        columns->of_place[place] = column + shift;
    }
    return true;
}

/* The count is 0 if the row names no blocks. */
static bool columns_read_heading(Columns *columns, const PresetRow *row, Error *error)
{
    int named = 0;
    for (int i = row->first; i < row->end; i++)
        named += names_a_block(row->cells[i]);
    columns->count = named < FEWEST_NAMED ? 0 : named;
    return !columns->count || place_columns(columns, row, error);
}

/* A row's cells in the usual order of a list. */
static bool columns_arrange(const Columns *columns, const PresetRow *row, char **values, Error *error)
{
    for (int place = 0; place < columns->count; place++) {
        int column = columns->of_place[place];
        if (column <= row->first || column >= row->end || !*row->cells[column])
            return fail(error, "column %d is empty", column + 1);
        values[place] = row->cells[column];
    }
    return true;
}

typedef struct {
    const char *path;
    Presets *presets;
    Lines *warnings;
    bool skip_bad;

    /* What the whole file is like. */
    bool filled[MAX_COLUMNS + 1], has_lists;
    size_t row_count;

    Columns columns;
    int name_column; /* where a heading puts the names, if that is not first */
    bool has_heading;
    bool lost;     /* a heading was refused, so no row can be trusted */
    size_t sweeps; /* the Inspire Pack's lines that start with @ */
    Preset sum;    /* of the last `summed` presets */
    int summed;
} PresetReader;

/* A row, taken apart. */
typedef struct {
    char *name;
    char *values[MAX_COLUMNS + 1];
    int count;
    bool after_colon; /* as the tools write it, rather than a spreadsheet */
} Fields;

static bool is_number(const char *text)
{
    return parse_number(text, &(double){0});
}

static int count_of(const char *text, const char *characters)
{
    int count = 0;
    for (; (text = strpbrk(text, characters)); text++)
        count++;
    return count;
}

static bool is_any_of(const char *text, const char *const *words)
{
    while (*words && strcasecmp(text, *words) != 0)
        words++;
    return *words != NULL;
}

static bool starts_as_number(const char *text)
{
    char first;
    do
        first = unicode_ascii_twin(utf8_next(&text));
    while (first && strchr(" \"'[(", first));
    return first && strchr("0123456789.+-", first);
}

/* LoRA Block Weight and the Inspire Pack fill these in from the prompt, a slider or chance. */
static bool starts_with_placeholder(const char *text)
{
    text += strspn(text, " ");
    const char *rest = text + (*text != '\0');
    if (*text == 'X' && *rest && strchr("+-", *rest))
        rest += 1 + strspn(rest + 1, "0123456789.");
    return *text && strchr("RUXABruab", *text) && strchr(",;", rest[strspn(rest, " ")]);
}

/* Cuts NAME:VALUES at the last colon before the values, of any width, and returns them. */
static char *cut_at_colon(char *cell)
{
    char *colon = NULL;
    const char *values = NULL;
    for (const char *next = cell; *next && !(values && strchr(",;#", *next));) {
        char *start = cell + (next - cell);
        if (unicode_ascii_twin(utf8_next(&next)) == ':' &&
            (!*next || starts_as_number(next) || starts_with_placeholder(next))) {
            colon = start;
            values = next;
        }
    }
    if (!colon)
        return NULL;
    *colon = '\0';
    return trim(cell + (values - cell));
}

static bool holds_a_list(const char *cell)
{
    return count_of(cell, ",;") > 1 || (count_of(cell, " ") >= SHORTEST_LIST - 1 && starts_as_number(cell));
}

/* A name is typed later, with ordinary spaces. */
static char *tidy_name(char *name)
{
    char *out = name;
    for (const char *next = name; *next;) {
        const char *start = next;
        if (unicode_ascii_twin(utf8_next(&next)) == ' ')
            *out++ = ' ';
        else
            out = (char *)memmove(out, start, (size_t)(next - start)) + (next - start);
    }
    *out = '\0';
    return trim(name);
}

static void move_to_front(PresetRow *row, int column)
{
    if (column <= row->first || column >= row->end || !*row->cells[column])
        return;
    char *cell = row->cells[column];
    memmove(row->cells + 1, row->cells, (size_t)column * sizeof *row->cells);
    row->cells[0] = cell;
    row->first = 0;
}

/* -1 if the row is no such heading. */
static int find_name_column(const PresetRow *row)
{
    for (int i = row->first; i < row->end; i++)
        if (is_any_of(row->cells[i], LIST("name", "preset name", "preset_name")))
            return i;
    return -1;
}

/* A cell that holds a whole list is the weights, and any cells after it are notes. */
static void split_fields(const PresetRow *row, Fields *fields)
{
    char *const *cell = row->cells + row->first + 1, *const *end = row->cells + row->end;
    for (char *const *next = cell; next < end; next++)
        utf8_copy_plain(*next, *next);
    char *name = row->cells[row->first];
    bool list_follows = cell < end && holds_a_list(*cell) && starts_as_number(*cell) && !strchr(name, ',');
    char *first = list_follows && !ends_with(name, ":") ? NULL : cut_at_colon(name);
    fields->name = tidy_name(name);
    fields->after_colon = first != NULL;
    fields->count = 0;
    if (first && *first) {
        utf8_copy_plain(first, first);
        fields->values[fields->count++] = first;
    }
    while (cell < end)
        fields->values[fields->count++] = *cell++;
    for (int i = 0; i < fields->count; i++) {
        char *comment = strchr(fields->values[i], '#');
        if (comment && (comment == fields->values[i] ? comment[1] == ' ' : comment[-1] == ' ')) {
            *comment = '\0';
            fields->count = i + (*trim(fields->values[i]) != '\0');
        }
    }
    /* Between commas, numbers that follow are the rest of a list with commas of both widths. */
    if (fields->count > 1 && holds_a_list(fields->values[0]) &&
        !(first && row->separator == ',' && starts_as_number(fields->values[1])))
        fields->count = 1;
}

/* Semicolons make a comma in a cell a decimal mark. */
static char *join_values(const Fields *fields, PresetRow *row)
{
    size_t size = 1;
    for (int i = 0; i < fields->count; i++)
        size += strlen(fields->values[i]) + 1;
    char *text = arena_alloc(&row->arena, size, 1), *end = text;
    const char *separator = fields->after_colon && row->separator == ',' ? "," : ";";
    for (int i = 0; i < fields->count; i++)
        end = stpcpy(stpcpy(end, i ? separator : ""), fields->values[i]);
    return text;
}

static bool has_placeholder(const char *list)
{
    bool found = starts_with_placeholder(list);
    for (const char *next = list; !found && (next = strpbrk(next, ",;")); next++)
        found = starts_with_placeholder(next + 1);
    return found && count_of(list, ",;") >= SHORTEST_LIST - 1;
}

static bool skip(const PresetReader *reader, const PresetRow *row, const char *name, const char *reason)
{
    lines_add(reader->warnings, "%s: skipped line %zu, \"%s\": %s", reader->path, row->line,
              text_excerpt(name, 24).text, reason);
    return true;
}

/* A list that lacks its first or last value is often a valid one, with every block shifted. */
static bool check_length(const PresetReader *reader, const PresetRow *row, const Fields *fields, int length,
                         Error *error)
{
    if (length == 1 && reader->has_lists && fabs(strtod(fields->values[0], NULL)) >= 2)
        return fail(error,
                    "it has one large number among lists, like a title or a count; delete it, or add it "
                    "with `sdbench presets save`");
    Family family;
    if (reader->columns.count || fields->count == 1 || !weight_list_family(length + 1, &family))
        return true;
    if (row->end < row->count &&
        (reader->filled[row->end] || (reader->row_count == 1 && !fields->after_colon)))
        return fail(error,
                    "its last cell, in column %d, is empty; fill it in, or take off the last separator "
                    "if the list has %d values",
                    row->end + 1, length);
    char *name = fields->name, plain[PRESET_NAME_BYTES];
    utf8_copy_plain(plain, name);
    const char *space = strrchr(plain, ' ');
    if (space && is_number(space + 1) && row->separator == ',' && !fields->after_colon &&
        !reader->has_heading)
        return fail(error, "%s may be the name's end or the first value; put a colon after the name",
                    space + 1);
    return true;
}

static bool equals_share_of_sum(const PresetReader *reader, const Preset *preset, double share)
{
    bool equal = reader->summed && preset->count == reader->sum.count;
    for (int i = 0; equal && i < preset->count; i++)
        equal = fabs(preset->values[i] - share * reader->sum.values[i]) <= 0.00501; /* shown to two places */
    return equal;
}

static bool is_called_total(const char *name)
{
    return is_any_of(name, LIST("total", "totals", "grand total", "subtotal"));
}

/* A spreadsheet's row of sums or means is no preset. Both its name and its values must say so. */
static bool check_totals(const PresetReader *reader, const Preset *preset, bool *totals, Error *error)
{
    bool sums = equals_share_of_sum(reader, preset, 1), large = false;
    *totals = (sums && (is_called_total(preset->name) || is_any_of(preset->name, LIST("sum")))) ||
              (is_any_of(preset->name, LIST("average", "mean")) &&
               equals_share_of_sum(reader, preset, 1.0 / MAX(reader->summed, 1)));
    for (int i = 0; i < preset->count; i++)
        large |= preset->values[i] > 1;
    return *totals || !(is_called_total(preset->name) || (sums && large && reader->summed > 1)) ||
           fail(error, "it looks like a row of totals; delete it, or if it is a preset move it to the top");
}

static void add_to_sum(PresetReader *reader, const Preset *preset)
{
    if (preset->count != reader->sum.count) {
        reader->sum = (Preset){.count = preset->count};
        reader->summed = 0;
    }
    for (int i = 0; i < preset->count; i++)
        reader->sum.values[i] += preset->values[i];
    reader->summed++;
}

static bool read_preset(PresetReader *reader, PresetRow *row, Fields *fields, Error *error)
{
    const char *name = fields->name;
    bool later = reader->presets->count > 0;
    int filled = 0;
    for (int i = 0; i < fields->count; i++)
        filled += holds_a_list(fields->values[i]) ? SHORTEST_LIST : *fields->values[i] != '\0';
    if (later && is_called_total(name) && filled < SHORTEST_LIST && reader->has_lists)
        return skip(reader, row, name, "a row of totals");
    if (!fields->count)
        return fail(error, "\"%.40s\" is not a name, a tab or colon, and a list of weights", name);
    if (is_number(name))
        return fail(error, "it starts with the number %s, but the preset's name must come first", name);
    if (reader->columns.count && !fields->after_colon) {
        if (!columns_arrange(&reader->columns, row, fields->values, error))
            return fail_within(error, "%.127s", name);
        fields->count = reader->columns.count;
    }
    const char *list = join_values(fields, row);
    if (has_placeholder(list))
        return skip(reader, row, name, "R, U, X, A and B have no fixed value");
    Preset preset = {0};
    if (!preset_set_name(&preset, name, error))
        return false;
    bool totals = false, in_cells = fields->count > 1 && !fields->after_colon;
    if (!weights_parse_preset(list, NULL, &preset, error) ||
        !check_length(reader, row, fields, preset.count, error) ||
        (later && in_cells && !check_totals(reader, &preset, &totals, error)))
        return fail_within(error, "%s", name);
    if (totals)
        return skip(reader, row, name, "a row of totals");
    add_to_sum(reader, &preset);
    return presets_append(reader->presets, &preset, error);
}

static bool is_sweep(const Fields *fields)
{
    return *fields->name == '@' && fields->after_colon && fields->count < SHORTEST_LIST &&
           count_of(fields->count ? fields->values[0] : "", ",") < SHORTEST_LIST - 1;
}

/* A list in the wrong place counts too, so that its row is refused rather than taken for a title. */
static bool has_weights(const PresetRow *row, const Fields *fields)
{
    bool found = false;
    for (int i = 0; i < fields->count; i++)
        found |= starts_as_number(fields->values[i]) || has_placeholder(fields->values[i]);
    for (int i = row->first; i < row->end; i++)
        found |= count_of(row->cells[i], ",;") >= SHORTEST_LIST - 1 && strpbrk(row->cells[i], "0123456789");
    return found;
}

static bool read_row(PresetReader *reader, PresetRow *row, Error *error)
{
    bool early = !reader->presets->count && row->line <= MAX_HEADING_LINES;
    int name_column = early && !reader->columns.count ? find_name_column(row) : -1;
    Columns named = {0};
    /* Among values that the heading does not name, the columns before the name would pass for more. */
    if (name_column > row->first &&
        (row->count < SHORTEST_LIST || (columns_read_heading(&named, row, error) && named.count)))
        reader->name_column = name_column;
    move_to_front(row, reader->name_column);
    Fields fields;
    split_fields(row, &fields);
    if (is_sweep(&fields)) {
        reader->sweeps++;
        return true;
    }
    bool weights = has_weights(row, &fields);
    if (!weights && (reader->lost = !columns_read_heading(&named, row, error)))
        return false;
    if (named.count)
        reader->columns = named;
    bool heading = named.count || starts_with(fields.name, "preset_name") ||
                   (name_column >= 0 && (!weights || name_column == row->first));
    if (!heading && (weights || !early))
        return read_preset(reader, row, &fields, error);
    reader->has_heading |= fields.count > 0;
    return heading || skip(reader, row, fields.name, "a heading");
}

static bool read_or_skip_row(PresetReader *reader, PresetRow *row, Error *error)
{
    if (reader->warnings->count > MAX_PRESETS) {
        reader->lost = true;
        return fail(error, "over %d lines are not presets", MAX_PRESETS);
    }
    if (read_row(reader, row, error))
        return true;
    if (!reader->skip_bad || reader->lost)
        return false;
    lines_add(reader->warnings, "%s: skipped line %zu: %s", reader->path, row->line, error->message);
    return true;
}

static bool scan_row(PresetReader *reader, PresetRow *row, Error *error)
{
    (void)error;
    reader->row_count++;
    reader->has_lists |= row->end - row->first >= SHORTEST_LIST;
    for (int i = row->first; i < row->end; i++) {
        reader->filled[i] |= *row->cells[i] != '\0';
        reader->has_lists |= holds_a_list(row->cells[i]);
    }
    return true;
}

static bool visit_rows(PresetReader *reader, const char *text,
                       bool (*visit)(PresetReader *, PresetRow *, Error *), Error *error)
{
    PresetRow row = {0};
    bool ok = true;
    for (Rows rows = {.rest = text}; ok && *rows.rest;) {
        reader->lost = !rows_next(&rows, &row, error);
        ok = (!reader->lost && (row.first == row.end || visit(reader, &row, error))) ||
             fail_within(error, "line %zu", row.line);
    }
    arena_free(&row.arena);
    return ok;
}

static bool read_rows(PresetReader *reader, const char *text, Error *error)
{
    if (!visit_rows(reader, text, scan_row, error) || !visit_rows(reader, text, read_or_skip_row, error)) {
        append(error->message, sizeof error->message, "; nothing was imported%s",
               reader->lost ? "" : " (--skip-bad imports the rest)");
        return false;
    }
    if (reader->sweeps)
        lines_add(reader->warnings, "%s: skipped %zu line%s with @ in front, which describe sweeps",
                  reader->path, reader->sweeps, PLURAL(reader->sweeps));
    return reader->presets->count || fail(error, "holds no presets");
}

bool preset_import_read(const char *path, Presets *presets, bool skip_bad, Lines *warnings, Error *error)
{
    char *text = file_read_text(path, MAX_PRESET_FILE, error);
    if (!text)
        return false;
    PresetReader reader = {.path = path, .presets = presets, .warnings = warnings, .skip_bad = skip_bad};
    bool ok = text[strspn(text, " \t\r\n")] == '{' ? presets_read_json(presets, text, error)
                                                   : read_rows(&reader, text, error);
    free(text);
    return ok || fail_within(error, "%s", path);
}
