/* A list of untrusted lines for a front end to show: warnings or a report. A zeroed Lines is empty. */
#pragma once

#include "base/macros.h"

#include <stdbool.h>
#include <stddef.h>

typedef struct {
    char **items;
    size_t count;
} Lines;

/* `lines` is NULL where nobody would read them. */
void lines_add(Lines *lines, const char *format, ...) PRINTF_LIKE(2);
void lines_extend(Lines *lines, const Lines *more);
void lines_extend_unique(Lines *lines, const Lines *more); /* without those that it has already */
bool lines_contain(const Lines *lines, const char *line);
void lines_free(Lines *lines);
