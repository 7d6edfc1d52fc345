/* A spreadsheet whose heading names the block of each column, in any order and among other columns. */
#pragma once

#include "base/error.h"
#include "model/blocks.h"

/* Zeroed, no heading has named any. */
typedef struct {
    int count;
    int of_place[MAX_BLOCKS]; /* the column of each value of a list, where the second is 0 */
} Columns;

/* The count is 0 if the line names no blocks. */
bool columns_read_heading(Columns *columns, const char *line, Error *error);

/* A row's cells after the name, which follows `indent` empty ones, as a list in the usual order. Free it. */
char *columns_arrange(const Columns *columns, char *row, int indent, Error *error);
