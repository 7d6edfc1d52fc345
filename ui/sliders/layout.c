/* Where each slider goes: a pure function of the blocks, the space and the cursor. */
#include "ui/sliders/sliders.h"

#include <string.h>

enum {
    MIN_COLUMN_WIDTH = 38,
    MIN_NARROW_WIDTH = 11 /* besides the name */
};

static int column_count(int width)
{
    return MAX(width / MIN_COLUMN_WIDTH, 1);
}

int slider_layout_rows(const Blocks *blocks, int width)
{
    int depth = blocks_unet_depth(blocks_source(blocks));
    return depth ? depth + 2 : (blocks->count + column_count(width) - 1) / column_count(width);
}

int slider_reading_order(const Blocks *blocks, int index)
{
    int depth = blocks_unet_depth(blocks_source(blocks));
    return depth && index > depth + 1 ? blocks->count - 1 - (index - depth - 2) : index;
}

static int row_in_u(int block, int depth)
{
    return block <= depth + 1 ? block : 2 * depth + 2 - block;
}

static void lay_out_u(SliderLayout *layout, const Blocks *blocks, Rect area, int cursor)
{
    int depth = blocks_unet_depth(blocks_source(blocks)), rows = depth + 2, width = area.width / 2;
    int cursor_row = row_in_u(cursor, depth);
    layout->scroll = CLAMP(layout->scroll, cursor_row - area.height + 1, cursor_row);
    layout->scroll = CLAMP(layout->scroll, 0, rows - area.height);
    int pitch = area.height >= 2 * rows - 1 ? 2 : 1;
    int top = area.y + MAX(area.height - ((rows - 1) * pitch + 1), 0) / 2;
    for (int block = 0; block < blocks->count; block++) {
        int row = row_in_u(block, depth) - layout->scroll;
        int x = block == 0 || block == depth + 1 ? width / 2 : block <= depth ? 0 : width;
        layout->hidden_before += row < 0;
        layout->hidden_after += row >= area.height;
        if (row >= 0 && row < area.height)
            layout->cells[block] = (Rect){area.x + x, top + row * pitch, width, 1};
    }
}

static int longest_name(const Blocks *blocks)
{
    size_t longest = 0;
    for (int i = 0; i < blocks->count; i++)
        longest = MAX(longest, strlen(blocks->items[i].name));
    return (int)longest;
}

static void lay_out_columns(SliderLayout *layout, const Blocks *blocks, Rect area, int cursor,
                            CellWidth cells)
{
    int visible = column_count(area.width), needed = (blocks->count + area.height - 1) / MAX(area.height, 1);
    needed = cells == CELLS_LABELLED ? MIN(needed, area.width / LABELLED_CELL) : needed;
    if (cells != CELLS_WIDE && needed > visible &&
        area.width / needed >= MIN_NARROW_WIDTH + longest_name(blocks)) {
        layout->name_columns = longest_name(blocks);
        visible = needed;
    }
    int width = area.width / visible;
    int rows = layout->rows = CLAMP((blocks->count + visible - 1) / visible, 1, area.height);
    int columns = (blocks->count + rows - 1) / rows;
    layout->scroll = CLAMP(layout->scroll, cursor / rows - visible + 1, cursor / rows);
    layout->scroll = CLAMP(layout->scroll, 0, columns - visible);
    for (int block = 0; block < blocks->count; block++) {
        int column = block / rows - layout->scroll;
        layout->hidden_before += column < 0;
        layout->hidden_after += column >= visible;
        if (column >= 0 && column < visible)
            layout->cells[block] = (Rect){area.x + column * width, area.y + block % rows, width, 1};
    }
}

void slider_layout(SliderLayout *layout, const Blocks *blocks, Rect area, int cursor, int scroll,
                   CellWidth cells)
{
    *layout = (SliderLayout){.scroll = scroll};
    if (blocks_unet_depth(blocks_source(blocks)))
        lay_out_u(layout, blocks, area, cursor);
    else
        lay_out_columns(layout, blocks, area, cursor, cells);
}
