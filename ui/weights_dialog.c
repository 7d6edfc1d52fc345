/* Sliders for one option of a form. */
#include "model/model.h"
#include "model/weights.h"
#include "ui/await.h"
#include "ui/form.h"
#include "ui/preset_saver.h"
#include "ui/slider_panel.h"

#include <stdlib.h>

typedef struct {
    SliderPanel base;
    Form *form;
    const Option *option;
} WeightsDialog;

static void accept(Panel *panel, int unused)
{
    WeightsDialog *dialog = (WeightsDialog *)panel;
    const Sliders *sliders = &dialog->base.sliders;
    char *text = weights_print_briefly(sliders_curve(sliders, 0)->values, &sliders->blocks);
    Error error;
    bool ok = text ? settings_set_nth(dialog->form->settings, dialog->option->name, 0, text, &error)
                   : fail_memory(&error);
    free(text);
    dialog->form->changed(dialog->form->owner);
    if (ok)
        app_close_dialog(panel, unused);
    else
        app_complain(panel->app, &error);
}

static void draw(Panel *panel, Rect area)
{
    WeightsDialog *dialog = (WeightsDialog *)panel;
    draw_clear(area);
    Pen pen = pen_at(rect_take_top(&area, 1), 0);
    pen_put(&pen, STYLE_BOLD, " %s  ", dialog->option->name);
    pen_put(&pen, STYLE_DIM, "%s", dialog->option->help);
    slider_panel_draw(&dialog->base, area, NULL);
}

static const Binding keys[] = {
    {{'\n'}, accept, 0, "take these weights", "accept"},
    {{'q'}, app_close_dialog, 0, "go back without them", "cancel"},
    {{'?'}, app_show_help, 0, "help", "help"},
    {.run = NULL},
};

static const PanelType weights_type = {.title = "Weights",
                                       .keys = keys,
                                       .shared_keys = slider_keys,
                                       .draw = draw,
                                       .destroy = preset_saver_forget,
                                       .mouse = slider_panel_mouse};

typedef struct {
    Blocks blocks;
    Presets presets;
} Background;

static bool read_background(void *result, const char *path, Error *error)
{
    Background *background = result;
    Model model;
    if (!model_open(&model, path, error))
        return false;
    bool ok = model_blocks(&model, family_first(model.families), &background->blocks, NULL, error);
    model_close(&model);
    return ok && presets_load(&background->presets, error);
}

static void clear_background(void *result)
{
    presets_free(&((Background *)result)->presets);
}

static void open_dialog(Panel *screen, void *result, const char *path, int field)
{
    (void)path;
    const Background *background = result;
    WeightsDialog *dialog = app_open_dialog(screen->app, &weights_type, sizeof *dialog);
    if (!dialog)
        return;
    Sliders *sliders = &dialog->base.sliders;
    dialog->form = (Form *)screen;
    dialog->option = dialog->form->fields[field];
    dialog->base.curves = 1;
    sliders->symbol = dialog->option->name;
    sliders->use = starts_with(dialog->option->name, "blocks") ? USE_LORA : USE_MERGE;
    sliders_set_blocks(sliders, &background->blocks);
    WeightContext context = {
        .blocks = &sliders->blocks, .presets = &background->presets, .use = sliders->use};
    const char *text = settings_text(dialog->form->settings, dialog->option->name);
    double values[MAX_BLOCKS];
    Error error;
    if (text && weights_parse(text, &context, values, &error))
        sliders_load(sliders, values, "");
    else if (text)
        app_complain(screen->app, &error);
}

void weights_dialog_open(Form *form, int field)
{
    static const AwaitType reading = {sizeof(Background), read_background, open_dialog, clear_background};
    const Lines *paths = &form->settings->operands;
    if (paths->count && *paths->items[0])
        await_file(&form->panel, &reading, paths->items[0], field);
    else
        app_say(form->panel.app, STYLE_BAD, "the sliders are the first file's blocks; fill that in");
}
