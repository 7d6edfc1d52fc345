/* The Tools screen: a form for any operation. It is made from their tables. */
#include "base/text.h"
#include "ops/thin/forecast.h"
#include "ui/dialogs.h"
#include "ui/form.h"
#include "ui/launch.h"
#include "ui/output_name.h"
#include "ui/screens.h"
#include "ui/verdict.h"

#include <stdlib.h>
#include <string.h>

enum {
    MAX_OPERATIONS = 32,
    VERDICT_ROWS = 3
};

typedef struct {
    Form form;
    int count, current;
    Settings settings[MAX_OPERATIONS]; /* each operation keeps its own */
    Planner planner;
} ToolsScreen;

static void mark_stale(Panel *panel)
{
    ((ToolsScreen *)panel)->planner.stale = true;
}

static void choose(Panel *panel, int index)
{
    ToolsScreen *screen = (ToolsScreen *)panel;
    screen->current = index;
    form_fill(&screen->form, &screen->settings[index], operations[index], LIST(NULL));
    mark_stale(panel);
}

static bool add_operands(const ToolsScreen *screen, Settings *settings, Error *error)
{
    const Form *form = &screen->form;
    const Lines *typed = &form->settings->operands;
    lines_free(&settings->operands);
    for (size_t i = 0; i < GREATER((size_t)form->operand_count, typed->count); i++) {
        const char *path = i < typed->count ? typed->items[i] : "";
        if (*path ? !settings_add_operand(settings, path, error)
                  : i < operations[screen->current]->min_operands &&
                        !fail(error, "%s is needed: press Enter on it", form->operands[i].name))
            return false;
    }
    return true;
}

static bool name_output(const App *app, Settings *settings, Error *error)
{
    if (!option_find(settings->tables, "output"))
        return true;
    if (!settings_given(settings, "output"))
        return fail(error, "the output is needed: press Enter on it");
    char *path = output_name_for(settings_text(settings, "output"), settings, app);
    bool ok = path ? settings_set(settings, "output", path, error) : fail_memory(error);
    free(path);
    return ok;
}

static bool compose(Panel *panel, Recipe *recipe, Error *error)
{
    const ToolsScreen *screen = (ToolsScreen *)panel;
    *recipe = recipe_for(operations[screen->current]);
    return settings_copy(&recipe->settings, screen->form.settings, error) &&
           add_operands(screen, &recipe->settings, error) &&
           name_output(panel->app, &recipe->settings, error);
}

static void update(Panel *panel)
{
    planner_update(&((ToolsScreen *)panel)->planner, panel);
}

static void step(Panel *panel, int by)
{
    const ToolsScreen *screen = (ToolsScreen *)panel;
    choose(panel, (screen->current + by + screen->count) % screen->count);
}

static void ask_for_operation(Panel *panel, int unused)
{
    (void)unused;
    const ToolsScreen *screen = (ToolsScreen *)panel;
    Menu menu = {.title = "Operation", .count = screen->count, .cursor = screen->current, .choose = choose};
    for (int i = 0; i < screen->count; i++) {
        append(menu.items[i].label, sizeof menu.items[i].label, "%s", operations[i]->name);
        append(menu.items[i].detail, sizeof menu.items[i].detail, "%s", operations[i]->summary);
    }
    menu_open(panel, &menu);
}

/* Checkpoints are the picks in turn, and the first LoRA is the one that is open. */
static void take_picks(Panel *panel, int unused)
{
    (void)unused;
    ToolsScreen *screen = (ToolsScreen *)panel;
    const App *app = panel->app;
    const Operation *operation = operations[screen->current];
    bool lora = false;
    Error ignored;
    for (int i = 0; operation->min_operands && !lora && i < LESSER(PICK_COUNT, screen->form.operand_count);
         i++) {
        lora = starts_with(operation->name, "lora ") &&
               equals_any(screen->form.operands[i].name, LIST("IN", "LORA"));
        const char *path = lora ? lora_screen_path(app) : app->picks.slots[i].path;
        settings_set_operand(screen->form.settings, (size_t)i, path ? path : "", &ignored);
    }
    mark_stale(panel);
}

/* That under the cursor, or else the first, or else -1. */
static int weights_field(const Form *form)
{
    int found = -1;
    for (int i = form->operand_count; i < form->list.count; i++)
        if (form->fields[i]->type == OPTION_WEIGHTS && (found < 0 || i == form->list.cursor))
            found = i;
    return found;
}

static void show_sliders(Panel *panel, int unused)
{
    (void)unused;
    int field = weights_field((Form *)panel);
    if (field >= 0)
        weights_dialog_open((Form *)panel, field);
    else
        app_say(panel->app, STYLE_DIM, "this operation has no block weights");
}

static void show_plot(Panel *panel, int unused)
{
    (void)unused;
    ToolsScreen *screen = (ToolsScreen *)panel;
    Recipe recipe = recipe_for(operations[screen->current]);
    Error error;
    if ((thinning_ratio_option(recipe.operation) ||
         fail(&error, "sparsify and lora prune have a plot, and z on the LoRA screen that of a resize")) &&
        settings_copy(&recipe.settings, screen->form.settings, &error) &&
        add_operands(screen, &recipe.settings, &error)) {
        thinning_dialog_open(&screen->form, recipe);
        return;
    }
    app_complain(panel->app, &error);
    settings_free(&recipe.settings);
}

static void show_plan(Panel *panel, int unused)
{
    (void)unused;
    verdict_show(panel, &((ToolsScreen *)panel)->planner.latest);
}

static void draw(Panel *panel, Rect area)
{
    ToolsScreen *screen = (ToolsScreen *)panel;
    Pen pen = pen_at(rect_take_top(&area, 1), 0);
    pen_put(&pen, STYLE_ACCENT, " m ");
    int first = screen->current;
    for (int room = area.width / 2; first > 0 && (room -= text_columns(operations[first - 1]->name) + 2) > 0;)
        first--;
    for (int i = first; i < screen->count; i++)
        pen_put(&pen, i == screen->current ? STYLE_CURSOR : STYLE_PLAIN, " %s ", operations[i]->name);
    draw_rule(rect_take_top(&area, 1), 0, operations[screen->current]->summary);
    int spare = area.height - screen->form.list.count - 1;
    form_draw(&screen->form, rect_take_top(&area, area.height - 1 - GREATER(spare, VERDICT_ROWS - 1)));
    char offers[64] = "";
    if (weights_field(&screen->form) >= 0)
        append(offers, sizeof offers, "s sliders");
    if (thinning_ratio_option(operations[screen->current]))
        append(offers, sizeof offers, "%sp plot error against ratio", *offers ? "  " : "");
    draw_rule(rect_take_top(&area, 1), 0, *offers ? offers : NULL);
    verdict_draw(&screen->planner.latest, area, spare > VERDICT_ROWS);
}

static void destroy(Panel *panel)
{
    ToolsScreen *screen = (ToolsScreen *)panel;
    planner_free(&screen->planner);
    for (int i = 0; i < screen->count; i++)
        settings_free(&screen->settings[i]);
}

static const Binding keys[] = {
    {{'r'}, launch_run, 0, "queue the job; a taken name gets a number", "run"},
    {{'m'}, ask_for_operation, 0, "choose the operation", "operation"},
    {{'['}, step, -1, "the previous or next operation", NULL},
    {{']'}, step, 1, NULL, NULL},
    {{'a'}, take_picks, 0, "fill in the picked models, or the open LoRA", "use picks"},
    {{'s'}, show_sliders, 0, "shape block weights with sliders", NULL},
    {{'p'}, show_plot, 0, "plot error against ratio, and the schedule", NULL},
    {{'v'}, show_plan, 0, "view the whole plan", NULL},
    {{'C'}, launch_show_command, 0, "show it as a command line", NULL},
    {.run = NULL},
};

static const PanelType tools_type = {.title = "Tools",
                                     .keys = keys,
                                     .shared_keys = form_keys,
                                     .draw = draw,
                                     .destroy = destroy,
                                     .mouse = form_mouse,
                                     .update = update,
                                     .refresh = mark_stale,
                                     .compose = compose};

Panel *tools_screen_new(App *app)
{
    ToolsScreen *screen = app_new_panel(app, &tools_type, sizeof *screen);
    if (!screen)
        return NULL;
    Error ignored;
    for (; screen->count < MAX_OPERATIONS && operations[screen->count]; screen->count++) {
        Settings *settings = &screen->settings[screen->count];
        *settings = recipe_for(operations[screen->count]).settings;
        if (option_find(settings->tables, "output"))
            preferences_apply(&app->preferences, settings, &ignored);
    }
    screen->form.owner = &screen->form.panel;
    screen->form.changed = mark_stale;
    choose(&screen->form.panel, 0);
    return &screen->form.panel;
}

bool tools_screen_load(App *app, const Recipe *recipe, Error *error)
{
    ToolsScreen *screen = (ToolsScreen *)app->screens[SCREEN_TOOLS];
    int index = 0;
    while (operations[index] != recipe->operation)
        index++;
    settings_free(&screen->settings[index]);
    bool ok = settings_copy(&screen->settings[index], &recipe->settings, error);
    choose(&screen->form.panel, index);
    return ok;
}
