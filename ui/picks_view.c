#include "ui/picks_view.h"

#include "base/path.h"
#include "base/text.h"

enum {
    EMPTY_COLUMNS = 8,
    ROOMY_COLUMNS = 34
};

static void draw_pick(Pen *pen, const Pick *pick, bool used)
{
    char stem[256] = "", facts[64] = "";
    const char *name = path_name(pick->path);
    int room = pen->end - pen->x;
    append(stem, sizeof stem, "%.*s", (int)(path_extension(name) - name), name);
    append(facts, sizeof facts, " %s", used ? family_label(family_first(pick->families)) : "unused");
    if (used && room >= LESSER(text_columns(stem) + 10, ROOMY_COLUMNS))
        append(facts, sizeof facts, " %s", dtype_name(pick->dtype));
    if (used && room >= text_columns(stem) + text_columns(facts) + 9)
        append(facts, sizeof facts, " %s", format_size(pick->size).text);
    pen_name(pen, used ? STYLE_BOLD : STYLE_DIM, room - text_columns(facts), stem);
    pen_put(pen, STYLE_DIM, "%s", facts);
}

void picks_draw(const Picks *picks, Rect row, int used)
{
    const Pick *last = &picks->slots[PICK_COUNT - 1];
    int shown = used == PICK_COUNT || last->path ? PICK_COUNT : used;
    int wide = shown - (shown == PICK_COUNT && !last->path);
    int columns = (row.width - (shown - wide) * EMPTY_COLUMNS) / wide;
    for (int slot = 0; slot < shown; slot++) {
        Pen pen = pen_at(rect_take_left(&row, columns), 0);
        pen_put(&pen, slot < used ? STYLE_ACCENT : STYLE_DIM, " %c ", 'A' + slot);
        if (picks->slots[slot].path)
            draw_pick(&pen, &picks->slots[slot], slot < used);
        else
            pen_put(&pen, STYLE_DIM, "none");
    }
}
