/* The Merge screen: turns the picks, sliders and options into a recipe. */
#include "ui/merge/screen.h"

#include "base/path.h"
#include "base/text.h"
#include "model/weights.h"
#include "ui/dialogs.h"
#include "ui/output_name.h"
#include "ui/screens.h"

#include <stdlib.h>
#include <string.h>

#define DEFAULT_NAME "mix" SAFETENSORS_EXTENSION

const char *const merge_own_options[] = {"output", "method", "alpha", "beta", NULL};

const Method *merge_method(const MergeScreen *screen)
{
    return (const Method *)settings_choice(&screen->settings, "method");
}

const char *merge_formula(const Method *method)
{
    return draw_has_unicode() ? method->formula : method->choice.help;
}

static void mark_stale(Panel *panel)
{
    ((MergeScreen *)panel)->stale = true;
}

/* The user's choice, or else beside A. */
static char *wanted_output(const MergeScreen *screen)
{
    const char *chosen = settings_text(&screen->settings, "output");
    if (chosen)
        return strdup(chosen);
    const char *a = screen->base.panel.app->picks.slots[0].path;
    char *folder = path_folder(a ? a : ".");
    char *path = folder ? path_join(folder, DEFAULT_NAME) : NULL;
    free(folder);
    return path;
}

static void choose_next_output(MergeScreen *screen)
{
    char *wanted = wanted_output(screen);
    free(screen->next_output);
    screen->next_output = wanted;
    if (wanted && !settings_given(&screen->settings, "force")) {
        screen->next_output = output_name_numbered(wanted, &screen->base.panel.app->queue);
        free(wanted);
    }
}

static bool set_weights(Settings *settings, const char *option, const Sliders *sliders, int curve,
                        Error *error)
{
    char *text = weights_print(sliders_curve(sliders, curve)->values, sliders->blocks.count);
    bool ok = text ? settings_set(settings, option, text, error) : fail_memory(error);
    free(text);
    return ok;
}

static bool fill_recipe(const MergeScreen *screen, Settings *settings, Error *error)
{
    const Method *method = merge_method(screen);
    const Pick *slots = screen->base.panel.app->picks.slots;
    if (!settings_copy(settings, &screen->settings, error))
        return false;
    for (int slot = 0; slot < method->inputs; slot++) {
        if (!slots[slot].path)
            return fail(error, "%s needs model %c: press %c to pick it", method->choice.name, 'A' + slot,
                        'a' + slot);
        if (!settings_add_operand(settings, slots[slot].path, error))
            return false;
    }
    return (screen->next_output ? settings_set(settings, "output", screen->next_output, error)
                                : fail_memory(error)) &&
           set_weights(settings, "alpha", &screen->base.sliders, CURVE_ALPHA, error) &&
           (!method->uses_beta || set_weights(settings, "beta", &screen->base.sliders, CURVE_BETA, error));
}

static bool build_recipe(MergeScreen *screen, Recipe *recipe, Error *error)
{
    choose_next_output(screen);
    *recipe = recipe_for(&merge_operation);
    if (fill_recipe(screen, &recipe->settings, error))
        return true;
    settings_free(&recipe->settings);
    return false;
}

static void update(Panel *panel)
{
    MergeScreen *screen = (MergeScreen *)panel;
    Sliders *sliders = &screen->base.sliders;
    const Picks *picks = &panel->app->picks;
    preset_saver_collect(&screen->base);
    if (screen->picks_seen != picks->version)
        sliders_set_blocks(sliders, &picks->blocks);
    screen->stale |= screen->picks_seen != picks->version || screen->sliders_seen != sliders->version;
    screen->picks_seen = picks->version;
    screen->sliders_seen = sliders->version;
    if (!planner_collect(&screen->planner) || !screen->stale || panel->app->current != SCREEN_MERGE)
        return;

    screen->stale = false;
    Recipe recipe;
    Error error;
    if (build_recipe(screen, &recipe, &error))
        planner_start(&screen->planner, recipe, panel->app->wake_fd);
    else
        planner_refuse(&screen->planner, error.message);
}

static void run(Panel *panel, int unused)
{
    (void)unused;
    Recipe recipe;
    Error error;
    if (!build_recipe((MergeScreen *)panel, &recipe, &error) ||
        !queue_add(&panel->app->queue, &recipe, true, &error))
        app_complain(panel->app, &error);
    settings_free(&recipe.settings);
    mark_stale(panel);
}

static void choose_method(Panel *panel, int index)
{
    MergeScreen *screen = (MergeScreen *)panel;
    Error error;
    if (!settings_set(&screen->settings, "method", merge_methods[index].choice.name, &error))
        app_complain(panel->app, &error);
    screen->base.curves = merge_method(screen)->uses_beta ? CURVE_COUNT : 1;
    screen->base.sliders.active %= screen->base.curves;
    mark_stale(panel);
}

static void ask_for_method(Panel *panel, int unused)
{
    (void)unused;
    Menu menu = {.title = "Method",
                 .cursor = (int)(merge_method((MergeScreen *)panel) - merge_methods),
                 .choose = choose_method};
    for (const Method *method = merge_methods; method->choice.name; method++) {
        MenuItem *item = &menu.items[menu.count++];
        append(item->label, sizeof item->label, "%s", method->choice.name);
        append(item->detail, sizeof item->detail, "%s", merge_formula(method));
        item->about = method->purpose;
    }
    menu_open(panel, &menu);
}

static void switch_curve(Panel *panel, int unused)
{
    (void)unused;
    MergeScreen *screen = (MergeScreen *)panel;
    if (screen->base.curves == 1)
        app_say(panel->app, STYLE_DIM, "%s has no β; m picks another method",
                merge_method(screen)->choice.name);
    screen->base.sliders.active = (screen->base.sliders.active + 1) % screen->base.curves;
}

static bool accept_output(Panel *panel, int unused, const char *text, Error *error)
{
    (void)unused;
    Settings *settings = &((MergeScreen *)panel)->settings;
    mark_stale(panel);
    if (!*text) {
        settings_unset(settings, "output");
        return true;
    }
    char *path = output_name_from_text(text, DEFAULT_NAME, error);
    bool ok = path && (ends_with_any_case(path, SAFETENSORS_EXTENSION)
                           ? settings_set(settings, "output", path, error)
                           : fail(error, "only " SAFETENSORS_EXTENSION " files can be written"));
    free(path);
    return ok;
}

static void ask_for_output(Panel *panel, int unused)
{
    (void)unused;
    char *path = wanted_output((MergeScreen *)panel);
    prompt_open(panel, &(Question){.label = "output:",
                                   .text = path,
                                   .hint = "a file or folder; empty for beside A",
                                   .path = true,
                                   .accept = accept_output});
    free(path);
}

static void ask_for_options(Panel *panel, int unused)
{
    (void)unused;
    form_open(panel, &((MergeScreen *)panel)->settings, merge_own_options, mark_stale);
}

static void ask_for_model(Panel *panel, int slot)
{
    models_screen_ask(panel->app, slot);
}

static void swap_models(Panel *panel, int unused)
{
    (void)unused;
    picks_swap(&panel->app->picks, 0, 1);
}

static void show_plan(Panel *panel, int unused)
{
    (void)unused;
    const Verdict *verdict = &((MergeScreen *)panel)->planner.latest;
    Lines lines = {0};
    if (!verdict->ok)
        lines_add(&lines, "%-8s %s", "refused", verdict->text);
    for (size_t i = 0; i < verdict->warnings.count; i++)
        lines_add(&lines, "%-8s %s", "warning", verdict->warnings.items[i]);
    lines_extend(&lines, &verdict->report);
    pager_open(panel, "Plan", lines, true);
}

static void destroy(Panel *panel)
{
    MergeScreen *screen = (MergeScreen *)panel;
    preset_saver_finish(&screen->base);
    planner_free(&screen->planner);
    settings_free(&screen->settings);
    free(screen->next_output);
}

static const Binding keys[] = {
    {{'r'}, run, 0, "queue the merge; a taken name gets a number", "run"},
    {{'a'}, ask_for_model, 0, "pick model A, B or C", "model"},
    {{'b'}, ask_for_model, 1, NULL, NULL},
    {{'c'}, ask_for_model, 2, NULL, NULL},
    {{'X'}, swap_models, 0, "swap A and B", NULL},
    {{'m'}, ask_for_method, 0, "choose the method", "method"},
    {{'w'}, switch_curve, 0, "switch the sliders between α and β", NULL},
    {{'o'}, ask_for_output, 0, "set the output's path", "output"},
    {{'e'}, ask_for_options, 0, "edit the options: dtype, clip, VAE, prune, device", NULL},
    {{'v'}, show_plan, 0, "view the whole plan", NULL},
    {.run = NULL},
};

static const PanelType merge_type = {.title = "Merge",
                                     .keys = keys,
                                     .shared_keys = slider_keys,
                                     .draw = merge_draw,
                                     .destroy = destroy,
                                     .mouse = slider_panel_mouse,
                                     .update = update,
                                     .refresh = mark_stale};

Panel *merge_screen_new(App *app)
{
    MergeScreen *screen = app_new_panel(app, &merge_type, sizeof *screen);
    if (!screen)
        return NULL;
    screen->settings = recipe_for(&merge_operation).settings;
    screen->base.use = USE_MERGE;
    sliders_set_blocks(&screen->base.sliders, &app->picks.blocks);
    /* Three models on the command line ask for a method that takes three. */
    int method = 0;
    while (app->picks.slots[PICK_COUNT - 1].path && merge_methods[method].inputs < PICK_COUNT)
        method++;
    choose_method(&screen->base.panel, method);
    return &screen->base.panel;
}
