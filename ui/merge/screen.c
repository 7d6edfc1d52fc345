/* The Merge screen: turns the picks, sliders and options into a recipe. */
#include "ui/merge/screen.h"

#include "base/path.h"
#include "base/text.h"
#include "ui/dialogs.h"
#include "ui/screens.h"
#include "ui/tensors/table.h"

#include <stdlib.h>

const Method *merge_method(const MergeScreen *screen)
{
    return (const Method *)settings_choice(&screen->composer.settings, "method");
}

const char *merge_formula(const Method *method)
{
    return draw_has_unicode() ? method->formula : method->choice.help;
}

static char *default_output(const Composer *composer)
{
    const char *a = composer->base.panel.app->picks.slots[0].path;
    char *folder = path_folder(a ? a : ".");
    char *path = folder ? path_join(folder, "mix" SAFETENSORS_EXTENSION) : NULL;
    free(folder);
    return path;
}

static bool fill(const Composer *composer, Settings *settings, Error *error)
{
    const Method *method = merge_method((const MergeScreen *)composer);
    const Pick *slots = composer->base.panel.app->picks.slots;
    for (int slot = 0; slot < method->inputs; slot++) {
        if (!slots[slot].path)
            return fail(error, "%s needs model %c: press %c to pick it", method->choice.name, 'A' + slot,
                        'a' + slot);
        if (!settings_add_operand(settings, slots[slot].path, error))
            return false;
    }
    return composer_set_weights(composer, CURVE_ALPHA, settings, "alpha", error) &&
           (!method->uses_beta || composer_set_weights(composer, CURVE_BETA, settings, "beta", error));
}

static void update(Panel *panel)
{
    MergeScreen *screen = (MergeScreen *)panel;
    const Picks *picks = &panel->app->picks;
    if (screen->picks_seen != picks->version) {
        sliders_set_blocks(&screen->composer.base.sliders, &picks->blocks);
        composer_mark_stale(panel);
    }
    screen->picks_seen = picks->version;
    SliderPanel *base = &screen->composer.base;
    base->curves = merge_method(screen)->uses_beta ? CURVE_COUNT : 1;
    base->sliders.active %= base->curves;
    composer_update(panel);
    if (panel->app->current == SCREEN_MERGE)
        preview_update(&screen->preview, &screen->composer, merge_method(screen)->inputs);
}

static void look_again(Panel *panel)
{
    ((MergeScreen *)panel)->preview.look_again = true;
    composer_mark_stale(panel);
}

static void show_tensors(Panel *panel, int unused)
{
    (void)unused;
    const Composer *composer = (Composer *)panel;
    const Sliders *sliders = &composer->base.sliders;
    int inputs = merge_method((MergeScreen *)panel)->inputs;
    const char *paths[MAX_TERMS];
    Mix mix;
    Error error;
    if (!preview_paths(panel->app, inputs, paths))
        app_say(panel->app, STYLE_WARNING, "pick the models first");
    else if (preview_mix(composer, &mix, &error))
        tensor_table_open(panel->app, paths, inputs, &mix, sliders->cursor, &composer->settings);
    else
        app_complain(panel->app, &error);
}

static void choose_method(Panel *panel, int index)
{
    MergeScreen *screen = (MergeScreen *)panel;
    Error error;
    if (!settings_set(&screen->composer.settings, "method", merge_methods[index].choice.name, &error))
        app_complain(panel->app, &error);
    composer_mark_stale(panel);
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
    if (screen->composer.base.curves == 1)
        app_say(panel->app, STYLE_DIM, "%s has no β; m picks another method",
                merge_method(screen)->choice.name);
    screen->composer.base.sliders.active =
        (screen->composer.base.sliders.active + 1) % screen->composer.base.curves;
}

static void ask_for_model(Panel *panel, int slot)
{
    models_screen_ask(panel->app, slot);
}

static void swap_models(Panel *panel, int unused)
{
    (void)unused;
    picks_exchange(&panel->app->picks, 0, &panel->app->picks.slots[1]);
}

static const Binding keys[] = {
    {{'r'}, launch_run, 0, "queue the merge; a taken name gets a number", "run"},
    {{'a'}, ask_for_model, 0, "pick model A, B or C", "model"},
    {{'b'}, ask_for_model, 1, NULL, NULL},
    {{'c'}, ask_for_model, 2, NULL, NULL},
    {{'X'}, swap_models, 0, "swap A and B", NULL},
    {{'m'}, ask_for_method, 0, "choose the method", "method"},
    {{'\n'}, show_tensors, 0, "the block's tensors, with statistics and histograms", "tensors"},
    {{'w'}, switch_curve, 0, "switch the sliders between α and β", NULL},
    {{'o'}, composer_ask_for_output, 0, "set the output's path", NULL},
    {{'e'}, composer_ask_for_options, 0, "edit the options: dtype, clip, VAE, re-basin, device", NULL},
    {{'x'}, composer_ask_for_sweep, 0, "sweep: an output for each value of a block or option", "sweep"},
    {{':'}, composer_ask_for_rules, 0, "rules: weights for parts of blocks", NULL},
    {{'<'}, merge_ask_for_loras, 0, "add LoRAs, by path or as a prompt's tags", NULL},
    {{'C'}, launch_show_command, 0, "show it as a command line", NULL},
    {{'v'}, composer_show_plan, 0, "view the whole plan", NULL},
    {.run = NULL},
};

static const PanelType merge_type = {.title = "Merge",
                                     .keys = keys,
                                     .shared_keys = slider_keys,
                                     .draw = merge_draw,
                                     .destroy = composer_destroy,
                                     .mouse = slider_panel_mouse,
                                     .update = update,
                                     .refresh = look_again,
                                     .compose = composer_compose};

static const ComposerType composer_type = {
    .operation = &merge_operation,
    .own_options = (const char *const[]){"output", "method", "alpha", "beta", NULL},
    .curves = {"alpha", "beta"},
    .output_hint = "a file or folder; empty for beside A",
    .default_output = default_output,
    .fill = fill,
};

Panel *merge_screen_new(App *app)
{
    MergeScreen *screen = app_new_panel(app, &merge_type, sizeof *screen);
    if (!screen)
        return NULL;
    composer_init(&screen->composer, &composer_type, USE_MERGE);
    sliders_set_blocks(&screen->composer.base.sliders, &app->picks.blocks);
    /* Three models on the command line ask for a method that takes three. */
    int method = 0;
    while (app->picks.slots[PICK_COUNT - 1].path && merge_methods[method].inputs < PICK_COUNT)
        method++;
    choose_method(&screen->composer.base.panel, method);
    return &screen->composer.base.panel;
}
