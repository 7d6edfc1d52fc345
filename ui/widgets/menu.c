/* A dialog with a few choices. */
#include "ui/core/app.h"
#include "ui/widgets/dialogs.h"
#include "ui/widgets/list.h"

typedef struct {
    Panel panel;
    Panel *owner;
    Menu menu;
    List list;
} MenuPanel;

static void move_cursor(Panel *panel, int motion)
{
    list_move(&((MenuPanel *)panel)->list, (Motion)motion);
}

static void choose(Panel *panel, int unused)
{
    MenuPanel *self = (MenuPanel *)panel;
    self->menu.choose(self->owner, self->list.cursor);
    app_close_dialog(panel, unused);
}

static void mouse(Panel *panel, Mouse event)
{
    if (list_mouse(&((MenuPanel *)panel)->list, event))
        choose(panel, 0);
}

/* A letter moves to the next item that starts with it. */
static void type(Panel *panel, int key)
{
    MenuPanel *self = (MenuPanel *)panel;
    for (int step = 1; step <= self->list.count; step++) {
        int item = (self->list.cursor + step) % self->list.count;
        if ((self->menu.items[item].label[0] | 0x20) == (key | 0x20)) {
            self->list.cursor = item;
            return;
        }
    }
}

static void draw(Panel *panel, Rect area)
{
    MenuPanel *self = (MenuPanel *)panel;
    const Menu *menu = &self->menu;
    int labels = 0, details = 0;
    for (int i = 0; i < menu->count; i++) {
        labels = MAX(labels, text_columns(menu->items[i].label) + 2);
        details = MAX(details, text_columns(menu->items[i].detail));
    }
    int width = MIN(MAX(labels + details + 6, 56), area.width);
    int text_rows =
        *menu->text ? draw_wrapped((Rect){.width = width - 4}, 0, STYLE_PLAIN, menu->text) + 1 : 0;
    const char *about = menu->items[self->list.cursor].about;
    Rect inside = draw_box(area, width, text_rows + menu->count + (about ? 4 : 2), menu->title);
    draw_wrapped(rect_take_top(&inside, text_rows), 0, STYLE_PLAIN, menu->text);
    if (about) {
        Pen pen = pen_at(rect_take_bottom(&inside, 2), 1);
        pen_put(&pen, STYLE_PLAIN, " %s", about);
    }
    int end = list_place(&self->list, inside);
    for (int i = self->list.top; i < end; i++) {
        Pen pen = pen_for_item(inside, i - self->list.top, i == self->list.cursor);
        pen_cell(&pen, STYLE_BOLD, labels + 1, " %s", menu->items[i].label);
        pen_put(&pen, STYLE_PLAIN, "%s", menu->items[i].detail);
    }
}

static const Binding keys[] = {
    {{'\n'}, choose, 0, "choose", "choose"},
    {{KEY_ESCAPE, 'q'}, app_close_dialog, 0, "back", "back"},
    MOTION_BINDINGS(move_cursor, 'k', 'j'),
    {.run = NULL},
};

static const PanelType menu_type = {.keys = keys, .draw = draw, .type = type, .mouse = mouse};

void menu_open(Panel *owner, const Menu *menu)
{
    MenuPanel *self = app_open_dialog(owner->app, &menu_type, sizeof *self);
    self->owner = owner;
    self->menu = *menu;
    self->list = (List){.count = menu->count, .cursor = menu->cursor};
}
