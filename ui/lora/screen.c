/* The LoRA screen: turns a LoRA, its sliders and two weights into a rescale. */
#include "ui/lora/screen.h"

#include "base/path.h"
#include "ops/inspect/describe.h"
#include "ops/lora/scaling.h"
#include "ops/rule_option.h"
#include "ui/await.h"
#include "ui/dialogs.h"
#include "ui/screens.h"

#include <stdlib.h>
#include <string.h>

enum {
    METADATA_VALUE_BYTES = 4000,
    METADATA_ENTRIES = 2000
};

#define NO_LORA "no LoRA is open: press a, then Enter on one"

double lora_screen_factor(const LoraScreen *screen, const LoraModule *module)
{
    const Settings *settings = &screen->composer.settings;
    const Sliders *sliders = &screen->composer.base.sliders;
    return scaling_factor(settings_number(settings, "current") / settings_number(settings, "target"),
                          &sliders->blocks, sliders_curve(sliders, 0)->values, &screen->rules, module);
}

static char *default_output(const Composer *composer)
{
    const Subject *subject = ((const LoraScreen *)composer)->subject;
    return path_with_extension(subject ? subject->path : "lora", "-rescaled" SAFETENSORS_EXTENSION);
}

static bool fill(const Composer *composer, Settings *settings, Error *error)
{
    const LoraScreen *screen = (const LoraScreen *)composer;
    return (screen->subject || fail(error, NO_LORA)) &&
           settings_add_operand(settings, screen->subject->path, error) &&
           composer_set_weights(composer, 0, settings, "blocks", error);
}

/* The chosen folder serves the next LoRA too, but the chosen name was this one's. */
static void rename_output(Composer *composer)
{
    const char *chosen = settings_text(&composer->settings, "output");
    char *folder = chosen ? path_folder(chosen) : NULL, *usual = default_output(composer);
    char *path = folder && usual ? path_join(folder, path_name(usual)) : NULL;
    Error ignored;
    if (!path || !settings_set(&composer->settings, "output", path, &ignored))
        settings_unset(&composer->settings, "output");
    free(path);
    free(usual);
    free(folder);
}

void lora_screen_take(App *app, Subject *subject)
{
    LoraScreen *screen = (LoraScreen *)app->screens[SCREEN_LORA];
    Error ignored;
    device_parse(settings_text(&screen->composer.settings, "device"), &subject->device, &ignored);
    subject->chores = &app->chores;
    bool another = !screen->subject || strcmp(screen->subject->path, subject->path) != 0;
    chore_drop((Chore *)screen->subject);
    screen->subject = subject;
    sliders_set_blocks(&screen->composer.base.sliders, &subject->inspection.model.lora->blocks);
    if (another)
        rename_output(&screen->composer);
    composer_mark_stale(&screen->composer.base.panel);
}

bool lora_screen_open_now(App *app, const char *path, Error *error)
{
    Subject *subject = subject_read(path, error);
    if (subject)
        lora_screen_take(app, subject);
    return subject != NULL;
}

static bool read_subject(void *subject, const char *path, Error *error)
{
    return (*(Subject **)subject = subject_read(path, error)) != NULL;
}

static void take_subject(Panel *panel, void *subject, const char *path, int show)
{
    (void)path;
    lora_screen_take(panel->app, *(Subject **)subject);
    *(Subject **)subject = NULL;
    if (show)
        app_show(panel->app, SCREEN_LORA);
}

static void clear_subject(void *subject)
{
    chore_drop((Chore *)*(Subject **)subject);
}

static const AwaitType opening = {sizeof(Subject *), read_subject, take_subject, clear_subject};

void lora_screen_open(App *app, const char *path)
{
    await_file(app->screens[SCREEN_LORA], &opening, path, true);
}

const char *lora_screen_path(const App *app)
{
    const Subject *subject = ((const LoraScreen *)app->screens[SCREEN_LORA])->subject;
    return subject ? subject->path : NULL;
}

static void update(Panel *panel)
{
    LoraScreen *screen = (LoraScreen *)panel;
    Error error;
    /* A dialog may be showing the present subject. */
    if (screen->look_again && !panel->app->dialog && !panel->app->awaited) {
        screen->look_again = false;
        if (screen->subject && tensor_file_is_outdated(&screen->subject->inspection.model.file))
            await_file(panel, &opening, screen->subject->path, false);
    }
    screen->rules.count = screen->rules.used = 0;
    rules_from_settings(&screen->rules, &screen->composer.settings, &screen->composer.base.sliders.blocks,
                        &error);
    if (screen->subject)
        subject_update(screen->subject);
    if (screen->subject && panel->app->current == SCREEN_LORA)
        subject_start_measuring(screen->subject);
    composer_update(panel);
}

static void look_again(Panel *panel)
{
    ((LoraScreen *)panel)->look_again = true;
    composer_mark_stale(panel);
}

static const char *const weight_options[] = {"current", "target"};

static bool accept_weight(Panel *panel, int which, const char *text, Error *error)
{
    Composer *composer = (Composer *)panel;
    composer->planner.stale = true;
    return !*text || settings_set(&composer->settings, weight_options[which], text, error);
}

static void ask_for_weight(Panel *panel, int which)
{
    const Settings *settings = &((Composer *)panel)->settings;
    char label[32] = "";
    append(label, sizeof label, "%s weight:", weight_options[which]);
    prompt_open(panel, &(Question){.label = label,
                                   .hint = option_find(settings->tables, weight_options[which])->help,
                                   .argument = which,
                                   .accept = accept_weight});
}

static const Subject *require_subject(Panel *panel)
{
    const Subject *subject = ((LoraScreen *)panel)->subject;
    if (!subject)
        app_say(panel->app, STYLE_WARNING, NO_LORA);
    return subject;
}

static void show_metadata(Panel *panel, int unused)
{
    (void)unused;
    const Subject *subject = require_subject(panel);
    if (!subject)
        return;
    const Inspection *inspection = &subject->inspection;
    Lines lines = {0};
    lines_add(&lines, "%-8s %s", "file", subject->path);
    for (size_t i = 0; i < inspection->warnings.count; i++)
        lines_add(&lines, "%-8s %s", "warning", without_path(inspection->warnings.items[i], subject->path));
    describe_summary(inspection, SIZE_MAX, &lines);
    describe_card(inspection->model.file.metadata, &lines);
    describe_metadata(inspection->model.file.metadata, METADATA_ENTRIES, METADATA_VALUE_BYTES, &lines);
    pager_open(panel, "Metadata", lines, true);
}

static void show_modules(Panel *panel, int unused)
{
    (void)unused;
    if (require_subject(panel))
        module_table_open((LoraScreen *)panel);
}

static void show_ranks(Panel *panel, int unused)
{
    (void)unused;
    if (require_subject(panel))
        resize_dialog_open((LoraScreen *)panel);
}

static void ask_for_lora(Panel *panel, int unused)
{
    (void)unused;
    app_show(panel->app, SCREEN_MODELS);
    app_say(panel->app, STYLE_WARNING, "Enter on a LoRA opens it");
}

static void destroy(Panel *panel)
{
    composer_destroy(panel);
    chore_drop((Chore *)((LoraScreen *)panel)->subject);
}

static const Binding keys[] = {
    {{'r'}, launch_run, 0, "queue the rescale; a taken name gets a number", "run"},
    {{'c'}, ask_for_weight, 0, "set the current weight; the target weight", "weights"},
    {{'t'}, ask_for_weight, 1, NULL, NULL},
    {{'\n'}, show_modules, 0, "the modules, and each one's singular values", "modules"},
    {{'z'}, show_ranks, 0, "resize: file size and error against rank", "resize"},
    {{'m'}, show_metadata, 0, "all the trigger words and metadata", "metadata"},
    {{'a'}, ask_for_lora, 0, "open another LoRA; the sliders stay", NULL},
    {{'o'}, composer_ask_for_output, 0, "set the output's path", NULL},
    {{'e'}, composer_ask_for_options, 0, "edit the options: what to scale, a DoRA's base, dtype", NULL},
    {{'x'}, composer_ask_for_sweep, 0, "sweep: an output for each value of a block or option", NULL},
    {{':'}, composer_ask_for_rules, 0, "rules: weights for parts of blocks", NULL},
    {{'C'}, launch_show_command, 0, "show it as a command line", NULL},
    {{'v'}, composer_show_plan, 0, "view the whole plan", NULL},
    {.run = NULL},
};

static const PanelType lora_type = {.title = "LoRA",
                                    .keys = keys,
                                    .shared_keys = slider_keys,
                                    .draw = lora_draw,
                                    .destroy = destroy,
                                    .mouse = slider_panel_mouse,
                                    .update = update,
                                    .refresh = look_again,
                                    .compose = composer_compose};

static const ComposerType rescale_type = {
    .operation = &rescale_operation,
    .own_options = (const char *const[]){"output", "current", "target", "blocks", "seed", NULL},
    .curves = {"blocks"},
    .output_hint = "a file or folder; empty for beside the LoRA",
    .default_output = default_output,
    .fill = fill,
};

Panel *lora_screen_new(App *app)
{
    LoraScreen *screen = app_new_panel(app, &lora_type, sizeof *screen);
    if (!screen)
        return NULL;
    composer_init(&screen->composer, &rescale_type, USE_LORA);
    Blocks blocks;
    blocks_of_family(&blocks, FAMILY_SD1);
    sliders_set_blocks(&screen->composer.base.sliders, &blocks);
    return &screen->composer.base.panel;
}
