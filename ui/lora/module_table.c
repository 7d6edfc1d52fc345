/* The module table: sorted and filtered, with the selected module's spectrum below. */
#include "ui/app.h"
#include "ui/dialogs.h"
#include "ui/lora/screen.h"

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

typedef struct {
    Panel panel;
    LoraScreen *screen;
    size_t *shown;
    List list;
    Order order;
    bool reversed;
    char filter[256];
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
        double factor =
            table->order == BY_RESULT ? fabs(lora_screen_factor(table->screen, module->block)) : 1;
        return measure && measure->norm * factor >= 0 ? -measure->norm * factor : 1;
    }
    return table->order == BY_BLOCK ? module->block : table->order == BY_RANK ? -(double)module->rank : 0;
}

static int compare_modules(const void *a, const void *b, void *context)
{
    const Table *table = context;
    size_t first = *(const size_t *)(table->reversed ? b : a),
           second = *(const size_t *)(table->reversed ? a : b);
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
    return has_all_words(text, table->filter);
}

/* The cursor goes to the top, or with `stay` keeps its module. */
static void arrange(Table *table, bool stay)
{
    const Lora *lora = lora_of(table);
    List *list = &table->list;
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
    table->reversed = reverse && !table->reversed;
    table->order = (table->order + !reverse) % ORDER_COUNT;
    arrange(table, false);
}

static void set_filter(Panel *panel, const char *text)
{
    Table *table = (Table *)panel;
    table->filter[0] = '\0';
    append(table->filter, sizeof table->filter, "%s", text);
    arrange(table, !*text);
}

static void move_cursor(Panel *panel, int motion)
{
    list_move(&((Table *)panel)->list, (Motion)motion);
}

static void ask_for_filter(Panel *panel, int unused)
{
    (void)unused;
    prompt_open(panel, &(Question){.label = "filter",
                                   .text = ((Table *)panel)->filter,
                                   .hint = "words of the name, block or type",
                                   .changed = set_filter,
                                   .move = move_cursor});
}

static void back(Panel *panel, int unused)
{
    if (*((Table *)panel)->filter)
        set_filter(panel, "");
    else
        app_close_dialog(panel, unused);
}

static void go_to_slider(Panel *panel, int unused)
{
    Table *table = (Table *)panel;
    int block =
        table->list.count ? lora_of(table)->modules[table->shown[table->list.cursor]].block : NO_BLOCK;
    if (block != NO_BLOCK)
        table->screen->composer.base.sliders.cursor = block;
    app_close_dialog(panel, unused);
}

static void mouse(Panel *panel, Mouse event)
{
    list_mouse(&((Table *)panel)->list, event);
}

static void draw_heading(const Table *table, Rect row)
{
    static const char *const orders[ORDER_COUNT] = {"block", "strength", "strength after",
                                                    "rank",  "type",     "name"};
    char right[400] = "";
    append(right, sizeof right, " %s%s%sby %s%s  %d/%d ", *table->filter ? "filter: " : "", table->filter,
           *table->filter ? "  " : "", orders[table->order], table->reversed ? ", reversed" : "",
           table->list.count ? table->list.cursor + 1 : 0, table->list.count);
    draw_titled_rule(row, "Modules", *table->filter ? STYLE_WARNING : STYLE_PLAIN, right);
}

static void draw(Panel *panel, Rect area)
{
    Table *table = (Table *)panel;
    Subject *subject = table->screen->subject;
    if (table->version_seen != subject->version)
        arrange(table, true);
    rect_take_top(&area, 1); /* the screen's own first row says which LoRA it is */
    draw_clear(area);
    Rect heading = rect_take_top(&area, 1),
         spectrum = rect_take_bottom(&area, CLAMP(area.height * 2 / 5 + 2, 6, 20));
    Pen pen = pen_at(rect_take_top(&area, 1), 0);
    module_draw_row(&pen, table->screen, -1);
    int end = list_place(&table->list, area);
    for (int i = table->list.top; i < end; i++) {
        pen = pen_for_item(area, i - table->list.top, i == table->list.cursor);
        module_draw_row(&pen, table->screen, (int)table->shown[i]);
    }
    draw_heading(table, heading);
    if (table->list.count) {
        size_t selected = table->shown[table->list.cursor];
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
    {{'/'}, ask_for_filter, 0, "filter", "filter"},
    {{'\n'}, go_to_slider, 0, "go to its block's slider", "its slider"},
    {{KEY_ESCAPE}, back, 0, "clear the filter, or go back", "back"},
    {{'q'}, app_close_dialog, 0, "close", NULL},
    MOTION_BINDINGS(move_cursor, 'k', 'j'),
    {.run = NULL},
};

static const PanelType table_type = {.keys = keys, .draw = draw, .destroy = destroy, .mouse = mouse};

void module_table_open(LoraScreen *screen)
{
    Table *table = app_open_dialog(screen->composer.base.panel.app, &table_type, sizeof *table);
    if (!table)
        return;
    table->screen = screen;
    const Lora *lora = lora_of(table);
    if (!(table->shown = calloc(lora->count, sizeof *table->shown))) {
        app_close_dialog(&table->panel, 0);
        return;
    }
    arrange(table, false);
    List *list = &table->list;
    while (list->cursor + 1 < list->count &&
           lora->modules[table->shown[list->cursor]].block < screen->composer.base.sliders.cursor)
        list->cursor++;
    list->top = list->cursor;
    list->area.height = LINES / 2; /* for keys before the first draw */
}
