/* What the dialogs on a sorted and filtered table share. */
#pragma once

#include "ui/core/panel.h"
#include "ui/widgets/list.h"

/* The first member of such a dialog. */
typedef struct {
    Panel panel;
    List list;
    bool reversed;
    char filter[256];
    const char *filter_hint;
    /* Sorts and filters again. The cursor goes to the top, or with `stay` keeps its row. */
    void (*arrange)(Panel *panel, bool stay);
} TableDialog;

/* These fit a Binding. Going back clears the filter first. */
void table_move_cursor(Panel *panel, int motion);
void table_ask_for_filter(Panel *panel, int unused);
void table_go_back(Panel *panel, int unused);

void table_mouse(Panel *panel, Mouse event);

/* The title, and at the right `status`, the filter, the order and the cursor's place. */
void table_draw_heading(const TableDialog *table, Rect row, const char *title, const char *status,
                        const char *order);
