/* Draws a bar chart with a cursor. */
#include "ui/widgets/plot.h"

#include <assert.h>
#include <math.h>

enum {
    SCALE_COLUMNS = 9
};

static int column_of(Rect area, int count, int index)
{
    return area.x + SCALE_COLUMNS + (area.width - SCALE_COLUMNS) * index / count;
}

int plot_index_at(Rect area, int count, int x)
{
    int width = MAX(area.width - SCALE_COLUMNS, 1);
    return CLAMP(((x - area.x - SCALE_COLUMNS + 1) * count - 1) / width, 0, count - 1);
}

void plot_draw(Rect area, const Plot *plot)
{
    assert(plot->cursor >= 0 && plot->cursor < plot->count);
    double top = 0;
    for (int i = 0; i < plot->count; i++)
        top = fmax(top, plot->values[i]);
    Pen pen = pen_at(rect_take_top(&area, 1), 0);
    pen.x += SCALE_COLUMNS;
    pen_put(&pen, STYLE_BOLD, "%s ", plot->title);
    pen_put(&pen, STYLE_WARNING, "%s", plot->format(plot->values[plot->cursor]).text);
    for (int end = 0; end < 2; end++) {
        pen = pen_at(area, end * (area.height - 1));
        pen_cell(&pen, STYLE_DIM, 1 - SCALE_COLUMNS, "%s", end ? "0" : plot->format(top).text);
    }
    int marked = column_of(area, plot->count, plot->cursor);
    for (int x = area.x + SCALE_COLUMNS; top > 0 && x < area.x + area.width; x++) {
        int index = x == marked ? plot->cursor : plot_index_at(area, plot->count, x);
        draw_bar((Rect){x, area.y, 1, area.height}, index == plot->cursor ? STYLE_WARNING : STYLE_ACCENT,
                 plot->values[index] / top);
    }
}

void plot_draw_axis(Rect row, const Plot *plot, const char *first, const char *here, const char *last)
{
    int start = row.x + SCALE_COLUMNS, end = row.x + row.width, width = text_columns(here) + 2;
    int mark = column_of(row, plot->count, plot->cursor);
    bool flipped = mark + width > end;
    int from = flipped ? mark + 1 - width : mark;
    Pen pen = pen_at(row, 0);
    pen.x = start;
    if (start + text_columns(first) < from)
        pen_put(&pen, STYLE_DIM, "%s", first);
    pen.x = from;
    pen_put(&pen, STYLE_WARNING, flipped ? "%s ^" : "^ %s", here);
    if (pen.x + text_columns(last) < end)
        pen_cell(&pen, STYLE_DIM, pen.x - end, "%s", last);
}

Label plot_format_percent(double share)
{
    Label label = {""};
    append(label.text, sizeof label.text, "%.1f%%", 100 * share);
    return label;
}
