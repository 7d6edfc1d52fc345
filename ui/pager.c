#include "ui/app.h"
#include "ui/dialogs.h"
#include "ui/list.h"

enum {
    MAX_WIDTH = 120
};

typedef struct {
    Panel panel;
    const char *title;
    Lines lines;
    bool report;
    List scroll; /* its cursor is the first row shown */
} Pager;

static void scroll_by(Panel *panel, int motion)
{
    list_move(&((Pager *)panel)->scroll, (Motion)motion);
}

static void mouse(Panel *panel, Mouse event)
{
    if (event.action != MOUSE_PRESS)
        list_mouse(&((Pager *)panel)->scroll, event);
}

static int draw_lines(const Pager *pager, Rect area, int skip)
{
    int rows = 0;
    for (size_t i = 0; i < pager->lines.count; i++)
        rows += (pager->report ? draw_labelled : draw_wrapped)(area, skip - rows, STYLE_PLAIN,
                                                               pager->lines.items[i]);
    return rows;
}

static void draw(Panel *panel, Rect area)
{
    Pager *pager = (Pager *)panel;
    int width = 0;
    for (size_t i = 0; i < pager->lines.count; i++)
        width = GREATER(width, text_columns(pager->lines.items[i]));
    width = width + 20 > area.width ? area.width : width + 4;
    width = LESSER(width, MAX_WIDTH);
    int rows = draw_lines(pager, (Rect){.width = width - 4}, 0);
    Rect inside = draw_box(area, width, rows + 2, pager->title);
    pager->scroll.count = rows - inside.height + 1;
    list_place(&pager->scroll, inside);
    draw_lines(pager, inside, pager->scroll.cursor);
    if (pager->scroll.cursor < pager->scroll.count - 1) {
        Pen pen = {inside.y + inside.height, inside.x + inside.width - 12, inside.x + inside.width, false};
        pen_put(&pen, STYLE_ACCENT, " ↓ more ");
    }
}

static void destroy(Panel *panel)
{
    lines_free(&((Pager *)panel)->lines);
}

static const Binding keys[] = {
    {{KEY_DOWN}, scroll_by, MOVE_DOWN, "scroll", "scroll"},
    {{KEY_UP}, scroll_by, MOVE_UP, NULL, NULL},
    {{' '}, scroll_by, MOVE_PAGE_DOWN, "next page", "next page"},
    {{KEY_ESCAPE, 'q', '\n'}, app_close_dialog, 0, "close", "close"},
    {{'?'}, app_close_dialog, 0, "close", NULL},
    MOTION_BINDINGS(scroll_by, 'k', 'j'),
    {.run = NULL},
};

static const PanelType pager_type = {.keys = keys, .draw = draw, .destroy = destroy, .mouse = mouse};

void pager_open(Panel *owner, const char *title, Lines lines, bool report)
{
    Pager *pager = app_open_dialog(owner->app, &pager_type, sizeof *pager);
    if (!pager) {
        lines_free(&lines);
        return;
    }
    pager->title = title;
    pager->lines = lines;
    pager->report = report;
    pager->scroll =
        (List){.count = (int)lines.count, .area.height = LINES - 5}; /* for keys before the first draw */
}
