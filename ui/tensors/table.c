#include "ui/tensors/table.h"

#include "base/path.h"
#include "base/thread.h"
#include "ui/app.h"
#include "ui/table_dialog.h"
#include "ui/tensors/histogram.h"
#include "ui/tensors/order.h"

#include <string.h>

#define RESORT_SECONDS 0.5

/* An order that comes this fast is waited for, so that keys typed ahead act on it. */
enum {
    QUICK_MILLISECONDS = 20
};

typedef struct {
    TableDialog base;
    TensorData *data;
    int model, block;
    bool whole; /* rather than the block */
    bool changes;
    Column sorted;
    TensorOrder *shown, *next; /* either may be NULL */
    bool outdated;             /* neither is what the user asks for */
    bool to_top;               /* the cursor goes there with the next */
    bool complete;             /* the newest began with the data's last figures */
    double begun_at;
    BinCounts histogram;
} Table;

static const char *key_at(const Table *table, const TensorOrder *order, int row)
{
    return tensor_data_model(table->data, order->wish.model)->entries[order->items[row].entry].key;
}

static void take_order(Table *table)
{
    TensorOrder *next = table->next;
    List *list = &table->base.list;
    if (!next || !chore_is_over(&next->chore))
        return;
    const char *selected =
        !table->to_top && list->count && list->cursor ? key_at(table, table->shown, list->cursor) : NULL;
    if (!next->chore.ok)
        app_complain(table->base.panel.app, &next->chore.error);
    chore_drop((Chore *)table->shown);
    table->shown = next;
    table->next = NULL;
    table->to_top &= table->outdated;
    list->count = (int)next->count;
    list->cursor = 0;
    for (int i = 0; selected && !list->cursor && i < list->count; i++)
        list->cursor = strcmp(key_at(table, next, i), selected) == 0 ? i : 0;
}

/* An order by figures is made again while they come in. */
static void update(Panel *panel)
{
    Table *table = (Table *)panel;
    take_order(table);
    bool over = chore_is_over(&table->data->surveyor.chore), asked = table->outdated;
    bool behind = !table->complete && table->sorted >= COLUMN_MEAN &&
                  (over || clock_seconds() > table->begun_at + RESORT_SECONDS);
    if (!table->data->ready || table->next || !(asked || behind))
        return;
    OrderWish wish = {.model = table->model,
                      .block = table->whole ? NO_BLOCK : table->block,
                      .sorted = table->sorted,
                      .reversed = table->base.reversed};
    append(wish.filter, sizeof wish.filter, "%s", table->base.filter);
    if (!(table->next = tensor_order_start(&panel->app->chores, table->data, &wish)))
        return;
    table->outdated = false;
    table->complete = over;
    table->begun_at = clock_seconds();
    chore_wait(&table->next->chore, asked ? QUICK_MILLISECONDS : 0);
    take_order(table);
}

static void arrange(Panel *panel, bool stay)
{
    ((Table *)panel)->outdated = true;
    ((Table *)panel)->to_top |= !stay;
}

static void sort(Panel *panel, int step)
{
    Table *table = (Table *)panel;
    int count = columns_in_use(table->data);
    table->base.reversed = step == 0 && !table->base.reversed;
    table->sorted = (Column)(((int)table->sorted + step + count) % count);
    arrange(panel, false);
}

typedef enum {
    SWITCH_MODEL,
    SWITCH_SCOPE,
    SWITCH_PLOT
} Switch;

static void toggle(Panel *panel, int which)
{
    Table *table = (Table *)panel;
    table->model = (table->model + (which == SWITCH_MODEL)) % (int)table->data->surveyor.paths.count;
    table->whole = table->block == NO_BLOCK || table->whole != (which == SWITCH_SCOPE);
    table->changes ^= which == SWITCH_PLOT;
    table->outdated |= which != SWITCH_PLOT;
}

static void draw_heading(const Table *table, Rect row)
{
    const Surveyor *surveyor = &table->data->surveyor;
    char title[400] = "", status[32] = "";
    if (!table->whole && table->data->ready && table->block < table->data->blocks.count)
        append(title, sizeof title, "%s of ", table->data->blocks.items[table->block].name);
    if (surveyor->paths.count > 1)
        append(title, sizeof title, "%c, ", 'A' + table->model);
    append(title, sizeof title, "%s", path_name(surveyor->paths.items[table->model]));
    if (!chore_is_over(&surveyor->chore))
        append(status, sizeof status, "reading %d%%  ",
               (int)(100 * progress_fraction(&surveyor->chore.progress)));
    else if (table->next)
        append(status, sizeof status, "sorting…  ");
    table_draw_heading(&table->base, row, title, status, column_title(table->sorted));
}

static void draw_selected(Table *table, Rect area)
{
    int model = table->shown->wish.model;
    size_t index = table->shown->items[table->base.list.cursor].entry;
    const Tensor *tensor = tensor_data_model(table->data, model)->entries[index].tensor;
    char shape[sizeof(ShapeLabel) + 2] = "";
    append(shape, sizeof shape, " %s ", tensor_shape_label(tensor).text);
    draw_titled_rule(rect_take_top(&area, 1), tensor->name, STYLE_PLAIN, shape);
    area = rect_inset(area, 1, 0);
    rect_take_top(&area, tensor_facts_draw(area, table->data, model, index));
    const TensorSample *sample = tensor_data_sample(table->data, model, index);
    if (sample)
        histogram_draw(&table->histogram, area, sample, table->data->surveyor.survey.inputs, table->changes);
}

static void draw(Panel *panel, Rect area)
{
    Table *table = (Table *)panel;
    const Chore *chore = &table->data->surveyor.chore;
    draw_clear(area);
    Rect heading = rect_take_top(&area, 1);
    if (chore_is_over(chore) && !chore->ok)
        draw_wrapped(rect_inset(rect_take_top(&area, 2), 1, 0), 0, STYLE_BAD, chore->error.message);
    Rect below = rect_take_bottom(&area, CLAMP(area.height * 11 / 20, 7, 24));
    unsigned shown = columns_that_fit(table->data, area.width, table->sorted);
    Pen pen = pen_at(rect_take_top(&area, 1), 0);
    tensor_row_draw(&pen, NULL, shown, table->sorted);
    int end = list_place(&table->base.list, area);
    for (int i = table->base.list.top; i < end; i++) {
        pen = pen_for_item(area, i - table->base.list.top, i == table->base.list.cursor);
        TensorRow row = tensor_row(table->data, table->shown->wish.model, table->shown->items[i].entry);
        tensor_row_draw(&pen, &row, shown, table->sorted);
    }
    draw_heading(table, heading);
    if (table->base.list.count)
        draw_selected(table, below);
    else if (table->shown)
        draw_wrapped(rect_inset(area, 1, 0), 0, STYLE_DIM,
                     *table->base.filter ? "No tensor matches. Esc clears the filter." : "No tensors here.");
}

static void destroy(Panel *panel)
{
    Table *table = (Table *)panel;
    chore_drop((Chore *)table->shown);
    chore_drop((Chore *)table->next);
    tensor_data_drop(table->data);
}

static const Binding keys[] = {
    {{KEY_LEFT, 'h'}, sort, -1, "sort by another column", "sort"},
    {{KEY_RIGHT, 'l', 's'}, sort, 1, NULL, NULL},
    {{'R'}, sort, 0, "reverse", "reverse"},
    {{'/'}, table_ask_for_filter, 0, "filter", "filter"},
    {{KEY_ESCAPE}, table_go_back, 0, "clear the filter, or go back", "back"},
    {{'q'}, app_close_dialog, 0, "close", NULL},
    {{'?', KEY_F(1)}, app_show_help, 0, "this help", "help"},
    MOTION_BINDINGS(table_move_cursor, 'k', 'j'),
    {.run = NULL},
};

static const Binding merge_keys[] = {
    {{'d'}, toggle, SWITCH_PLOT, "plot the values, or their changes from A", "changes"},
    {{'m'}, toggle, SWITCH_MODEL, "list the next model's figures", "model"},
    {{'a'}, toggle, SWITCH_SCOPE, "all blocks, or this one", "all"},
    {.run = NULL},
};

static const PanelType model_type = {.title = "Tensors",
                                     .keys = keys,
                                     .draw = draw,
                                     .destroy = destroy,
                                     .mouse = table_mouse,
                                     .update = update};
static const PanelType merge_type = {.title = "Tensors",
                                     .keys = keys,
                                     .shared_keys = merge_keys,
                                     .draw = draw,
                                     .destroy = destroy,
                                     .mouse = table_mouse,
                                     .update = update};

void tensor_table_open(App *app, const char *const *paths, int count, const Mix *mix, int block,
                       const Settings *settings)
{
    TensorData *data = tensor_data_start(&app->chores, paths, count, mix, settings);
    Table *table = data ? app_open_dialog(app, count > 1 ? &merge_type : &model_type, sizeof *table) : NULL;
    if (!table) {
        chore_drop((Chore *)data);
        return;
    }
    table->base.arrange = arrange;
    table->base.filter_hint = "words of the name, block, shape or dtype";
    table->data = data;
    table->outdated = true;
    table->block = block;
    table->whole = block == NO_BLOCK;
}
