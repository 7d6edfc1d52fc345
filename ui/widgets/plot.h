/* A bar chart of a series, with a cursor on one of its values. */
#pragma once

#include "base/text.h"
#include "ui/term/draw.h"

typedef struct {
    const char *title;
    const double *values; /* none negative */
    int count, cursor;
    Label (*format)(double value);
} Plot;

/* The title and the value at the cursor take the first row, and the scale the left edge. */
void plot_draw(Rect area, const Plot *plot);

/* The row below such plots: both ends, and the cursor's place. */
void plot_draw_axis(Rect row, const Plot *plot, const char *first, const char *here, const char *last);

/* The value whose bar is in a column of the screen, or the nearest. */
int plot_index_at(Rect area, int count, int x);

Label plot_format_percent(double share);
