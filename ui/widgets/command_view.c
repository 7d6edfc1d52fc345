/* A recipe as a command line. It has no frame, so that it can be selected and pasted as it stands. */
#include "recipe/command_line.h"
#include "ui/core/app.h"
#include "ui/widgets/dialogs.h"
#include "ui/widgets/list.h"

typedef struct {
    Panel panel;
    Recipe recipe;
    List scroll; /* its cursor is the first row shown */
} CommandView;

static void scroll_by(Panel *panel, int motion)
{
    list_move(&((CommandView *)panel)->scroll, (Motion)motion);
}

static void draw(Panel *panel, Rect area)
{
    CommandView *view = (CommandView *)panel;
    Lines lines = {0};
    command_line_of(&view->recipe, (size_t)area.width - 1, &lines);
    area = rect_take_bottom(&area, (int)lines.count + 2);
    draw_clear(area);
    draw_titled_rule(rect_take_top(&area, 1), "As a command", STYLE_DIM, " Shift and drag selects ");
    draw_rule(rect_take_bottom(&area, 1), 0, NULL);
    view->scroll.count = (int)lines.count - area.height + 1;
    list_place(&view->scroll, area);
    for (size_t i = 0; i < lines.count; i++) {
        Pen pen = pen_at(area, (int)i - view->scroll.cursor);
        pen_put(&pen, STYLE_PLAIN, "%s", lines.items[i]);
    }
    lines_free(&lines);
}

static void destroy(Panel *panel)
{
    recipe_free(&((CommandView *)panel)->recipe);
}

static const Binding keys[] = {
    {{KEY_ESCAPE, 'q', '\n'}, app_close_dialog, 0, "close", "close"},
    MOTION_BINDINGS(scroll_by, 'k', 'j'),
    {.run = NULL},
};

static const PanelType command_type = {.keys = keys, .draw = draw, .destroy = destroy};

void command_view_open(Panel *owner, Recipe recipe)
{
    CommandView *view = app_open_dialog(owner->app, &command_type, sizeof *view);
    view->recipe = recipe;
}
