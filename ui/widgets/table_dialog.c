/* The filter, cursor and heading of a table. */
#include "ui/widgets/table_dialog.h"

#include "base/text.h"
#include "ui/core/app.h"
#include "ui/widgets/dialogs.h"

static void set_filter(Panel *panel, const char *text)
{
    TableDialog *table = (TableDialog *)panel;
    table->filter[0] = '\0';
    append(table->filter, sizeof table->filter, "%s", text);
    table->arrange(panel, !*text);
}

void table_move_cursor(Panel *panel, int motion)
{
    list_move(&((TableDialog *)panel)->list, (Motion)motion);
}

void table_ask_for_filter(Panel *panel, int unused)
{
    (void)unused;
    const TableDialog *table = (TableDialog *)panel;
    prompt_open(panel, &(Question){.label = "filter",
                                   .text = table->filter,
                                   .hint = table->filter_hint,
                                   .changed = set_filter,
                                   .move = table_move_cursor});
}

void table_go_back(Panel *panel, int unused)
{
    if (*((TableDialog *)panel)->filter)
        set_filter(panel, "");
    else
        app_close_dialog(panel, unused);
}

void table_mouse(Panel *panel, Mouse event)
{
    list_mouse(&((TableDialog *)panel)->list, event);
}

void table_draw_heading(const TableDialog *table, Rect row, const char *title, const char *status,
                        const char *order)
{
    bool filtered = *table->filter != '\0';
    char right[400] = "";
    append(right, sizeof right, " %s%s%s%sby %s%s  %d/%d ", status, filtered ? "filter: " : "", table->filter,
           filtered ? "  " : "", order, table->reversed ? ", reversed" : "",
           table->list.count ? table->list.cursor + 1 : 0, table->list.count);
    draw_titled_rule(row, title, filtered ? STYLE_WARNING : STYLE_PLAIN, right);
}
