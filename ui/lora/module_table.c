/* The module table: sorted and filtered, with the selected module's spectrum below. */
#include "ui/app.h"
#include "ui/lora/screen.h"
#include "ui/table_dialog.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef enum {
    BY_BLOCK,
    BY_STRENGTH,
    BY_RESULT,
    BY_RANK,
    BY_TYPE,
    BY_NAME,
    ORDER_COUNT
} Order;

static const char *const order_titles[ORDER_COUNT] = {"block", "strength", "strength after",
                                                      "rank",  "type",     "name"};

typedef struct {
    TableDialog base;
    LoraScreen *screen;
    size_t *shown;
    Order order;
    unsigned version_seen;
} Table;

static const Lora *lora_of(const Table *table)
{
    return table->screen->subject->inspection.model.lora;
}

/* Smaller comes first, so sizes are negated. */
static double sort_value(const Table *table, size_t index)
{
    const LoraModule *module = &lora_of(table)->modules[index];
    const Measure *measure = subject_measure(table->screen->subject, index);
    if (table->order == BY_STRENGTH || table->order == BY_RESULT) {
        double factor = table->order == BY_RESULT ? fabs(lora_screen_factor(table->screen, module)) : 1;
        return measure && measure->norm * factor >= 0 ? -measure->norm * factor : 1;
    }
    return table->order == BY_BLOCK ? module->block : table->order == BY_RANK ? -(double)module->rank : 0;
}

static int compare_modules(const void *a, const void *b, void *context)
{
    const Table *table = context;
    size_t first = *(const size_t *)(table->base.reversed ? b : a),
           second = *(const size_t *)(table->base.reversed ? a : b);
    const LoraModule *modules = lora_of(table)->modules;
    double x = sort_value(table, first), y = sort_value(table, second);
    int order = table->order == BY_TYPE
                    ? strcmp(lora_type_id(&modules[first]), lora_type_id(&modules[second]))
                    : (x > y) - (x < y);
    return order ? order : strverscmp(modules[first].name, modules[second].name);
}

static bool passes(const Table *table, const LoraModule *module)
{
    char text[1024] = "";
    append(text, sizeof text, "%s %s %s %s",
           module->block == NO_BLOCK ? "" : lora_of(table)->blocks.items[module->block].name,
           lora_type_label(module), module->target ? module->target : "", module->name);
    return has_all_words(text, table->base.filter);
}

static void arrange(Panel *panel, bool stay)
{
    Table *table = (Table *)panel;
    const Lora *lora = lora_of(table);
    List *list = &table->base.list;
    size_t selected = stay && list->count ? table->shown[list->cursor] : SIZE_MAX;
    list->count = list->cursor = 0;
    for (size_t i = 0; i < lora->count; i++)
        if (passes(table, &lora->modules[i]))
            table->shown[list->count++] = i;
    qsort_r(table->shown, (size_t)list->count, sizeof *table->shown, compare_modules, table);
    for (int i = 0; i < list->count; i++)
        list->cursor = table->shown[i] == selected ? i : list->cursor;
    table->version_seen = table->screen->subject->version;
}

static void sort(Panel *panel, int reverse)
{
    Table *table = (Table *)panel;
    table->base.reversed = reverse && !table->base.reversed;
    table->order = (table->order + !reverse) % ORDER_COUNT;
    arrange(panel, false);
}

static void go_to_slider(Panel *panel, int unused)
{
    Table *table = (Table *)panel;
    int block = table->base.list.count ? lora_of(table)->modules[table->shown[table->base.list.cursor]].block
                                       : NO_BLOCK;
    if (block != NO_BLOCK)
        table->screen->composer.base.sliders.cursor = block;
    app_close_dialog(panel, unused);
}

static void draw(Panel *panel, Rect area)
{
    Table *table = (Table *)panel;
    Subject *subject = table->screen->subject;
    if (table->version_seen != subject->version)
        arrange(panel, true);
    rect_take_top(&area, 1); /* the screen's own first row says which LoRA it is */
    draw_clear(area);
    Rect heading = rect_take_top(&area, 1),
         spectrum = rect_take_bottom(&area, CLAMP(area.height * 2 / 5 + 2, 6, 20));
    Pen pen = pen_at(rect_take_top(&area, 1), 0);
    module_draw_row(&pen, table->screen, -1);
    int end = list_place(&table->base.list, area);
    for (int i = table->base.list.top; i < end; i++) {
        pen = pen_for_item(area, i - table->base.list.top, i == table->base.list.cursor);
        module_draw_row(&pen, table->screen, (int)table->shown[i]);
    }
    table_draw_heading(&table->base, heading, "Modules", "", order_titles[table->order]);
    if (table->base.list.count) {
        size_t selected = table->shown[table->base.list.cursor];
        module_draw_spectrum(spectrum, table->screen, selected, subject_probe(subject, selected));
    } else {
        draw_wrapped(rect_inset(area, 1, 0), 0, STYLE_DIM, "No module matches. Esc clears the filter.");
    }
}

static void destroy(Panel *panel)
{
    free(((Table *)panel)->shown);
}

static const Binding keys[] = {
    {{'s'}, sort, false, "sort by the next column", "sort"},
    {{'R'}, sort, true, "reverse", "reverse"},
    {{'/'}, table_ask_for_filter, 0, "filter", "filter"},
    {{'\n'}, go_to_slider, 0, "go to its block's slider", "its slider"},
    {{KEY_ESCAPE}, table_go_back, 0, "clear the filter, or go back", "back"},
    {{'q'}, app_close_dialog, 0, "close", NULL},
    MOTION_BINDINGS(table_move_cursor, 'k', 'j'),
    {.run = NULL},
};

static const PanelType table_type = {.keys = keys, .draw = draw, .destroy = destroy, .mouse = table_mouse};

void module_table_open(LoraScreen *screen)
{
    Table *table = app_open_dialog(screen->composer.base.panel.app, &table_type, sizeof *table);
    if (!table)
        return;
    table->base.arrange = arrange;
    table->base.filter_hint = "words of the name, block or type";
    table->screen = screen;
    const Lora *lora = lora_of(table);
    if (!(table->shown = calloc(lora->count, sizeof *table->shown))) {
        app_close_dialog(&table->base.panel, 0);
        return;
    }
    arrange(&table->base.panel, false);
    List *list = &table->base.list;
    while (list->cursor + 1 < list->count &&
           lora->modules[table->shown[list->cursor]].block < screen->composer.base.sliders.cursor)
        list->cursor++;
    list->top = list->cursor;
    list->area.height = LINES / 2; /* for keys before the first draw */
}
