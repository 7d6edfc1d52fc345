/* The rows of a preset file, which a tool, an editor or a spreadsheet may have written. */
#pragma once

#include "base/arena.h"
#include "base/error.h"
#include "family/blocks.h"

enum {
    MAX_COLUMNS = 2 * MAX_BLOCKS
};

typedef struct {
    size_t line; /* on which it starts */
    char separator;
    char *cells[MAX_COLUMNS];
    int count;
    int first, end; /* of the cells that are not empty; equal for a blank line or a comment */
    Arena arena;
} PresetRow;

/* Start from `(Rows){text}`. */
typedef struct {
    const char *rest;
    size_t lines;
} Rows;

/* Replaces `row`, which starts zeroed and whose arena is to be freed. Each row may have its own separator,
 * since people join files of several tools. */
bool rows_next(Rows *rows, PresetRow *row, Error *error);
