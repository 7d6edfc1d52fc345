#include "ui/tensors/table.h"

#include "base/path.h"
#include "ui/app.h"
#include "ui/table_dialog.h"
#include "ui/tensors/rows.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    TableDialog base;
    TensorData *data;
    int model, block;
    bool whole; /* rather than the block */
    bool changes;
    Column sorted;
    TensorRow *rows;
    bool complete; /* the rows have the chore's last figures */
} Table;

/* Names ascend, and so do the two columns whose least is the most notable. Unknown figures come last. */
static int compare_rows(const void *a, const void *b, void *context)
{
    const Table *table = context;
    const TensorRow *first = a, *second = b;
    double x = first->values[table->sorted], y = second->values[table->sorted];
    if (isnan(x) != isnan(y))
        return isnan(x) ? 1 : -1;
    int order = (x < y) - (x > y);
    order = table->sorted == COLUMN_COSINE || table->sorted == COLUMN_MIN ? -order : order;
    order = order ? order : strverscmp(first->entry->key, second->entry->key);
    return table->base.reversed ? -order : order;
}

static bool passes(const Table *table, const Entry *entry, int block)
{
    char text[1024] = "";
    if (*table->base.filter)
        append(text, sizeof text, "%s %s %s %s",
               block == NO_BLOCK ? "" : table->data->blocks.items[block].name,
               dtype_name(entry->tensor->dtype), tensor_shape_label(entry->tensor).text, entry->key);
    return (table->whole || block == table->block) && has_all_words(text, table->base.filter);
}

static void arrange(Panel *panel, bool stay)
{
    Table *table = (Table *)panel;
    const TensorData *data = table->data;
    if (!data->ready)
        return;
    table->complete = chore_is_over(&data->surveyor.chore);
    const Model *model = tensor_data_model(data, table->model);
    List *list = &table->base.list;
    const char *selected = stay && list->count && list->cursor ? table->rows[list->cursor].entry->key : "";
    free(table->rows);
    table->rows = calloc(model->count + 1, sizeof *table->rows);
    list->count = list->cursor = 0;
    for (size_t i = 0; table->rows && i < model->count; i++)
        if (passes(table, &model->entries[i], data->assigned[table->model][i]))
            table->rows[list->count++] = tensor_row(data, table->model, i);
    if (table->rows)
        qsort_r(table->rows, (size_t)list->count, sizeof *table->rows, compare_rows, table);
    for (int i = 0; i < list->count; i++)
        list->cursor = strcmp(table->rows[i].entry->key, selected) == 0 ? i : list->cursor;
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
    arrange(panel, true);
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
    table_draw_heading(&table->base, row, title, status, column_title(table->sorted));
}

static void draw_selected(Table *table, Rect area)
{
    const TensorRow *row = &table->rows[table->base.list.cursor];
    char shape[sizeof(ShapeLabel) + 2] = "";
    append(shape, sizeof shape, " %s ", tensor_shape_label(row->entry->tensor).text);
    draw_titled_rule(rect_take_top(&area, 1), row->entry->tensor->name, STYLE_PLAIN, shape);
    area = rect_inset(area, 1, 0);
    rect_take_top(&area, tensor_facts_draw(area, table->data, table->model, row->index));
    const TensorSample *sample = tensor_data_sample(table->data, table->model, row->index);
    if (sample)
        histogram_draw(area, sample, table->data->surveyor.survey.inputs, table->changes);
}

static void draw(Panel *panel, Rect area)
{
    Table *table = (Table *)panel;
    const Chore *chore = &table->data->surveyor.chore;
    if (!table->complete)
        arrange(panel, true);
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
        tensor_row_draw(&pen, &table->rows[i], shown, table->sorted);
    }
    draw_heading(table, heading);
    if (table->base.list.count)
        draw_selected(table, below);
    else if (table->data->ready)
        draw_wrapped(rect_inset(area, 1, 0), 0, STYLE_DIM,
                     *table->base.filter ? "No tensor matches. Esc clears the filter." : "No tensors here.");
}

static void destroy(Panel *panel)
{
    chore_drop(&((Table *)panel)->data->surveyor.chore);
    free(((Table *)panel)->rows);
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

static const PanelType model_type = {
    .title = "Tensors", .keys = keys, .draw = draw, .destroy = destroy, .mouse = table_mouse};
static const PanelType merge_type = {.title = "Tensors",
                                     .keys = keys,
                                     .shared_keys = merge_keys,
                                     .draw = draw,
                                     .destroy = destroy,
                                     .mouse = table_mouse};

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
    table->block = block;
    table->whole = block == NO_BLOCK;
}
