#include "base/lines.h"

#include "base/array.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void lines_add(Lines *lines, const char *format, ...)
{
    if (!lines || !ARRAY_GROW(lines->items, lines->count))
        return;
    va_list arguments;
    va_start(arguments, format);
    if (vasprintf(&lines->items[lines->count], format, arguments) >= 0)
        lines->count++;
    va_end(arguments);
}

void lines_extend(Lines *lines, const Lines *more)
{
    for (size_t i = 0; i < more->count; i++)
        lines_add(lines, "%s", more->items[i]);
}

bool lines_contain(const Lines *lines, const char *line)
{
    for (size_t i = 0; i < lines->count; i++)
        if (strcmp(lines->items[i], line) == 0)
            return true;
    return false;
}

void lines_extend_unique(Lines *lines, const Lines *more)
{
    for (size_t i = 0; i < more->count; i++)
        if (!lines_contain(lines, more->items[i]))
            lines_add(lines, "%s", more->items[i]);
}

void lines_free(Lines *lines)
{
    for (size_t i = 0; i < lines->count; i++)
        free(lines->items[i]);
    free(lines->items);
    *lines = (Lines){0};
}
