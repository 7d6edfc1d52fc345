#include "base/lines.h"

#include "base/array.h"
#include "base/memory.h"

#include <search.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

void lines_add(Lines *lines, const char *format, ...)
{
    if (!lines)
        return;
    ARRAY_GROW(lines->items, lines->count);
    va_list arguments;
    va_start(arguments, format);
    lines->items[lines->count++] = xvasprintf(format, arguments);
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

static int compare_lines(const void *a, const void *b)
{
    return strcmp(a, b);
}

static void leave_line(void *line)
{
    (void)line;
}

/* A model can draw a warning for each tensor, which is too many to compare in pairs. */
void lines_extend_unique(Lines *lines, const Lines *more)
{
    void *seen = NULL;
    for (size_t i = 0; more->count && i < lines->count; i++)
        must_have(tsearch(lines->items[i], &seen, compare_lines));
    for (size_t i = 0; i < more->count; i++) {
        char *const *first = must_have(tsearch(more->items[i], &seen, compare_lines));
        if (*first == more->items[i])
            lines_add(lines, "%s", more->items[i]);
    }
    tdestroy(seen, leave_line);
}

void lines_free(Lines *lines)
{
    for (size_t i = 0; i < lines->count; i++)
        free(lines->items[i]);
    free(lines->items);
    *lines = (Lines){0};
}
