/* Items side by side in one row, of which one is selected. */
#pragma once

#include "ui/term/draw.h"

typedef struct {
    char head[8], text[320], tail[32]; /* only the text is shortened */
    bool is_name;                      /* and then loses its middle, not its end */
    bool follows;                      /* an arrow leads to it from the one before */
    bool dim;
} StripItem;

/* Shortens the items until they fit, or else scrolls to the selected one. `cells` is optional, and gets each
 * one's place, which is empty if it is out of sight. */
void strip_draw(Rect row, const StripItem *items, int count, int selected, Rect *cells);

/* One item in all of a row. */
void strip_draw_item(Rect cell, const StripItem *item, bool selected);
