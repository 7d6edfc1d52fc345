/* Where each slider goes: a pure function of the blocks, the room and the cursor. */
#pragma once

#include "model/blocks.h"
#include "ui/rect.h"

typedef struct {
    Rect cells[MAX_BLOCKS]; /* of height 0 where scrolled out of sight */
    int scroll;
    int hidden_before, hidden_after;
} SliderLayout;

/* A UNet's blocks form a U, each input block facing the output block that its skip connection feeds. Other
 * families fill columns. `scroll` is the last layout's, and changes only as far as the cursor needs. */
void slider_layout(SliderLayout *layout, const Blocks *blocks, Rect area, int cursor, int scroll);

/* The rows that showing every block takes at this width. */
int slider_layout_rows(const Blocks *blocks, int width);

/* Between a block and its place in reading order: down the left side, then down the right. The mapping is
 * its own inverse. */
int slider_reading_order(const Blocks *blocks, int index);
