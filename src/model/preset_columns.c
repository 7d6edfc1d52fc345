#include "model/preset_columns.h"

#include "base/text.h"
#include "model/weight_list.h"

#include <stdlib.h>
#include <string.h>

enum {
    MAX_COLUMNS = 2 * MAX_BLOCKS,
    FEWEST_NAMED = 3 /* fewer may be headings of other things */
};

static int split(char *line, const char *separators, char *cells[MAX_COLUMNS])
{
    int count = 0;
    while (line && count < MAX_COLUMNS)
        cells[count++] = trim_any(strsep(&line, separators), " \"");
    return count;
}

static bool names_a_block(const char *cell)
{
    Blocks blocks;
    for (Family family = 0; family < FAMILY_COUNT; family++) {
        blocks_of_family(&blocks, family);
        if (family != FAMILY_UNKNOWN && blocks_find(&blocks, cell) != NO_BLOCK)
            return true;
    }
    return false;
}

/* Spreading a list of marks over the blocks shows which of its places each block takes. */
static bool place_columns(Columns *columns, char *const *cells, int count, Error *error)
{
    Family family;
    Blocks blocks;
    double marks[MAX_BLOCKS], spread[MAX_BLOCKS];
    if (!weight_list_family(columns->count, &family))
        return fail(error,
                    "the heading names %d blocks, but a preset takes " WEIGHT_LIST_LENGTHS " or 1 for all",
                    columns->count);
    blocks_of_family(&blocks, family);
    for (int place = 0; place < columns->count; place++)
        marks[place] = 2 + place * place; /* none is their mean, or a usual weight */
    if (!weight_list_apply(marks, columns->count, &blocks, weight_list_use(columns->count), spread, NULL,
                           error))
        return false;
    for (int place = 0; place < columns->count; place++) {
        int column = 0;
        for (int block; column < count; column++)
            if ((block = blocks_find(&blocks, cells[column])) != NO_BLOCK && spread[block] == marks[place])
                break;
        if (column == count)
            return fail(error, "the heading names other blocks than a list of %d has", columns->count);
        columns->of_place[place] = column;
    }
    return true;
}

bool columns_read_heading(Columns *columns, const char *line, Error *error)
{
    char *copy = strdup(line), *cells[MAX_COLUMNS];
    if (!copy)
        return fail_memory(error);
    int count = split(copy, "\t:,;", cells), first = !names_a_block(cells[0]);
    int named = 0;
    for (int i = first; i < count; i++)
        named += names_a_block(cells[i]);
    columns->count = named < FEWEST_NAMED ? 0 : named;
    bool ok = !columns->count || place_columns(columns, cells + first, count - first, error);
    free(copy);
    return ok;
}

char *columns_arrange(const Columns *columns, char *row, int indent, Error *error)
{
    size_t size = strlen(row) + 2;
    char *list = calloc(size, 1), *cells[MAX_COLUMNS];
    bool ok = list || fail_memory(error);
    int count = split(row, strchr(row, ';') ? ";" : ",", cells);
    for (int place = 0; ok && place < columns->count; place++) {
        int column = columns->of_place[place] - indent;
        ok = (column >= 0 && column < count && *cells[column]) ||
             fail(error, "column %d is empty", column + indent + 2);
        if (ok)
            append(list, size, "%s;", cells[column]);
    }
    if (!ok)
        free(list);
    return ok ? list : NULL;
}
