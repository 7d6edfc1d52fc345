/* Sliders for one option of a form. */
#include "model/model.h"
#include "model/weights.h"
#include "ui/app.h"
#include "ui/form.h"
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

static void update(Panel *panel)
{
    preset_saver_collect((SliderPanel *)panel);
}

static void destroy(Panel *panel)
{
    preset_saver_finish((SliderPanel *)panel);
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
                                       .destroy = destroy,
                                       .mouse = slider_panel_mouse,
                                       .update = update};

static bool read_blocks(const Settings *settings, Blocks *blocks, Error *error)
{
    Model model;
    if (!settings->operands.count || !*settings->operands.items[0])
        return fail(error, "the sliders are the first file's blocks; fill that in");
    if (!model_open(&model, settings->operands.items[0], error))
        return false;
    bool ok = model_blocks(&model, family_first(model.families), blocks, NULL, error);
    model_close(&model);
    return ok;
}

void weights_dialog_open(Form *form, const Option *option)
{
    App *app = form->panel.app;
    Blocks blocks;
    Presets presets;
    Error error;
    if (!read_blocks(form->settings, &blocks, &error) || !presets_load(&presets, &error)) {
        app_complain(app, &error);
        return;
    }
    WeightsDialog *dialog = app_open_dialog(app, &weights_type, sizeof *dialog);
    if (dialog) {
        Sliders *sliders = &dialog->base.sliders;
        dialog->form = form;
        dialog->option = option;
        dialog->base.curves = 1;
        sliders->symbol = option->name;
        sliders->use = starts_with(option->name, "blocks") ? USE_LORA : USE_MERGE;
        sliders_set_blocks(sliders, &blocks);
        double values[MAX_BLOCKS];
        const char *text = settings_text(form->settings, option->name);
        if (text &&
            weights_parse(text, &(WeightContext){.blocks = &blocks, .presets = &presets, .use = sliders->use},
                          values, &error))
            sliders_load(sliders, values, "");
        else if (text)
            app_complain(app, &error);
    }
    presets_free(&presets);
}
