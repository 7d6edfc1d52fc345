/* Shares a row among items, and draws them. */
#include "ui/widgets/strip.h"

enum {
    BRACKET_COLUMNS = 2,
    SHORTEST_TEXT = 7,
    MORE_COLUMNS = 4 /* "‹12 " */
};

/* The selected item may be twice as long as the others. */
static int item_columns(const StripItem *item, int limit, bool selected)
{
    return BRACKET_COLUMNS + text_columns(item->head) + text_columns(item->tail) +
           MIN(text_columns(item->text), selected ? 2 * limit : limit);
}

static int span_columns(const StripItem *items, int first, int end, int limit, int selected)
{
    int columns = -items[first].follows;
    for (int i = first; i < end; i++)
        columns += items[i].follows + item_columns(&items[i], limit, i == selected);
    return columns;
}

void strip_draw_item(Rect cell, const StripItem *item, bool selected)
{
    Pen pen = pen_at(cell, 0);
    pen.selected = selected;
    Style style = item->dim ? STYLE_DIM : STYLE_BOLD;
    pen_put(&pen, item->dim ? STYLE_DIM : STYLE_ACCENT, "%c%s", selected ? '[' : ' ', item->head);
    int end = pen.end;
    pen.end -= text_columns(item->tail) + 1;
    if (item->is_name)
        pen_name(&pen, style, pen.end - pen.x, item->text);
    else
        pen_put(&pen, style, "%s", item->text);
    pen.end = end;
    pen_put(&pen, item->dim ? STYLE_DIM : STYLE_PLAIN, "%s%c", item->tail, selected ? ']' : ' ');
}

void strip_draw(Rect row, const StripItem *items, int count, int selected, Rect *cells)
{
    int limit = SHORTEST_TEXT, first = 0, end = count;
    while (limit < row.width && span_columns(items, 0, count, limit + 1, selected) <= row.width)
        limit++;
    if (span_columns(items, 0, count, limit, selected) > row.width) {
        first = selected;
        end = selected + 1;
        int room = row.width - 2 * MORE_COLUMNS;
        for (bool grew = true; grew;) {
            bool right = end < count && span_columns(items, first, end + 1, limit, selected) <= room;
            end += right;
            bool left = first > 0 && span_columns(items, first - 1, end, limit, selected) <= room;
            first -= left;
            grew = left || right;
        }
    }
    Pen pen = pen_at(rect_take_left(&row, first ? MORE_COLUMNS : 0), 0);
    pen_put(&pen, STYLE_WARNING, "‹%d", first);
    for (int i = 0; i < count; i++) {
        bool shown = i >= first && i < end;
        pen = pen_at(rect_take_left(&row, shown && i > first && items[i].follows), 0);
        pen_repeat(&pen, STYLE_DIM, "›", pen.end - pen.x);
        Rect cell = rect_take_left(&row, shown ? item_columns(&items[i], limit, i == selected) : 0);
        if (shown)
            strip_draw_item(cell, &items[i], i == selected);
        if (cells)
            cells[i] = cell;
    }
    pen = pen_at(row, 0);
    if (end < count)
        pen_put(&pen, STYLE_WARNING, "%3d›", count - end);
}
