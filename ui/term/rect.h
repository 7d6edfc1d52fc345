/* A rectangle of character cells. Screens are laid out by cutting strips off one. */
#pragma once

#include <stdbool.h>

typedef struct {
    int x, y, width, height;
} Rect;

static inline bool rect_contains(Rect rect, int x, int y)
{
    return x >= rect.x && x < rect.x + rect.width && y >= rect.y && y < rect.y + rect.height;
}

/* These cut a strip off `rect` and return it. */
static inline Rect rect_take_top(Rect *rect, int rows)
{
    Rect strip = {rect->x, rect->y, rect->width, rows < rect->height ? rows : rect->height};
    rect->y += strip.height;
    rect->height -= strip.height;
    return strip;
}

static inline Rect rect_take_bottom(Rect *rect, int rows)
{
    rows = rows < rect->height ? rows : rect->height;
    rect->height -= rows;
    return (Rect){rect->x, rect->y + rect->height, rect->width, rows};
}

static inline Rect rect_take_left(Rect *rect, int columns)
{
    Rect strip = {rect->x, rect->y, columns < rect->width ? columns : rect->width, rect->height};
    rect->x += strip.width;
    rect->width -= strip.width;
    return strip;
}

static inline Rect rect_inset(Rect rect, int columns, int rows)
{
    return (Rect){rect.x + columns, rect.y + rows, rect.width - 2 * columns, rect.height - 2 * rows};
}
