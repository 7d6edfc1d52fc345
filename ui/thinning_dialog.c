/* Error against ratio, and a schedule's curve, for a form that prunes or sparsifies. */
#include "ops/thin/forecast.h"
#include "ops/thin/ramp.h"
#include "ui/app.h"
#include "ui/form.h"
#include "ui/plot.h"

#include <curses.h>
#include <math.h>
#include <stdlib.h>

enum {
    RAMP_POINTS = 101
};

typedef struct {
    Chore chore;
    Recipe recipe;
    double errors[FORECAST_POINTS];
} Forecaster;

typedef struct {
    Panel panel;
    Form *form;
    Forecaster *forecaster;
    const char *option;
    int percent;
    const char *remark;
    Rect plot;
} ThinningDialog;

static bool forecast(Chore *chore, Error *error)
{
    Forecaster *self = (Forecaster *)chore;
    return thinning_forecast(self->recipe.operation, &self->recipe.settings, &chore->progress, self->errors,
                             error);
}

static void free_forecaster(Chore *chore)
{
    settings_free(&((Forecaster *)chore)->recipe.settings);
}

static void step(Panel *panel, int by)
{
    ThinningDialog *dialog = (ThinningDialog *)panel;
    dialog->percent = CLAMP(dialog->percent + by, 0, FORECAST_POINTS - 1);
}

static void mouse(Panel *panel, Mouse event)
{
    ThinningDialog *dialog = (ThinningDialog *)panel;
    if (rect_contains(dialog->plot, event.x, event.y))
        dialog->percent = plot_index_at(dialog->plot, FORECAST_POINTS, event.x);
}

static void accept(Panel *panel, int unused)
{
    ThinningDialog *dialog = (ThinningDialog *)panel;
    Form *form = dialog->form;
    Error error;
    settings_unset(form->settings, "pattern");
    if (!settings_set(form->settings, dialog->option, format_exact(dialog->percent / 100.0).text, &error))
        app_complain(panel->app, &error);
    form->changed(form->owner);
    app_close_dialog(panel, unused);
}

static void draw_ramp(Rect area, const Ramp *ramp, double final)
{
    double shares[RAMP_POINTS];
    for (int i = 0; i < RAMP_POINTS; i++)
        shares[i] = ramp_sparsity(ramp, ramp->steps * i / (RAMP_POINTS - 1), final);
    Plot plot = {"sparsity on the schedule", shares, RAMP_POINTS,
                 (int)(fmin(ramp->step / ramp->steps, 1) * (RAMP_POINTS - 1)), plot_format_percent};
    shares[plot.cursor] = ramp_sparsity(ramp, ramp->step, final);
    char here[48] = "", last[32] = "";
    append(here, sizeof here, "step %.0f", ramp->step);
    append(last, sizeof last, "%.0f", ramp->steps);
    plot_draw_axis(rect_take_bottom(&area, 1), &plot, "0", here, last);
    plot_draw(area, &plot);
}

static void draw(Panel *panel, Rect area)
{
    ThinningDialog *dialog = (ThinningDialog *)panel;
    const Chore *chore = &dialog->forecaster->chore;
    Rect inside = draw_box(area, 113, 32, "Error against ratio");
    if (!chore_is_over(chore) || !chore->ok) {
        draw_wrapped(inside, 0, chore_is_over(chore) ? STYLE_BAD : STYLE_DIM,
                     chore_is_over(chore) ? chore->error.message : "Sampling the weights...");
        return;
    }
    Ramp ramp = {0};
    Error ignored;
    bool scheduled = settings_given(dialog->form->settings, "steps") &&
                     ramp_from_settings(&ramp, dialog->form->settings, &ignored);
    draw_wrapped(rect_take_bottom(&inside, 1), 0, dialog->remark ? STYLE_WARNING : STYLE_DIM,
                 dialog->remark ? dialog->remark
                                : "From a sample of the stored weights, with one ratio for all blocks.");
    if (scheduled)
        draw_ramp(rect_take_bottom(&inside, inside.height / 2), &ramp, dialog->percent / 100.0);
    Plot plot = {"error, about", dialog->forecaster->errors, FORECAST_POINTS, dialog->percent,
                 plot_format_percent};
    char here[48] = "";
    append(here, sizeof here, "%s %g", dialog->option, dialog->percent / 100.0);
    plot_draw_axis(rect_take_bottom(&inside, 1), &plot, "0", here, "0.99");
    plot_draw(dialog->plot = inside, &plot);
}

static void destroy(Panel *panel)
{
    chore_drop(&((ThinningDialog *)panel)->forecaster->chore);
}

static const Binding keys[] = {
    {{KEY_LEFT, 'h'}, step, -5, "by 0.05", "ratio"},
    {{KEY_RIGHT, 'l'}, step, 5, NULL, NULL},
    {{'H', KEY_SLEFT}, step, -1, "by 0.01", "fine"},
    {{'L', KEY_SRIGHT}, step, 1, NULL, NULL},
    {{'\n'}, accept, 0, "take it for all blocks", "take it"},
    {{KEY_ESCAPE, 'q', 'p'}, app_close_dialog, 0, "close", "close"},
    {.run = NULL},
};

static const PanelType thinning_type = {.keys = keys, .draw = draw, .destroy = destroy, .mouse = mouse};

void thinning_dialog_open(Form *form, Recipe recipe)
{
    App *app = form->panel.app;
    Forecaster *forecaster = calloc(1, sizeof *forecaster);
    ThinningDialog *dialog = forecaster ? app_open_dialog(app, &thinning_type, sizeof *dialog) : NULL;
    if (!dialog) {
        free(forecaster);
        settings_free(&recipe.settings);
        return;
    }
    dialog->form = form;
    dialog->forecaster = forecaster;
    dialog->option = thinning_ratio_option(recipe.operation);
    const char *text = settings_text(form->settings, dialog->option);
    double ratio;
    dialog->percent = text && parse_number(text, &ratio)
                          ? (int)CLAMP(nearbyint(100 * ratio), 0, FORECAST_POINTS - 1)
                          : FORECAST_POINTS / 2;
    if (text && !parse_number(text, &ratio))
        dialog->remark = "This is one ratio for all blocks, and Enter replaces your weights by it.";
    else if (settings_given(form->settings, "pattern") &&
             equals_any(settings_text(form->settings, "pattern"), LIST("2:4")))
        dialog->remark = "2:4 has more error than 0.5 has here, and Enter replaces the pattern.";
    forecaster->recipe = recipe;
    forecaster->chore.run = forecast;
    forecaster->chore.destroy = free_forecaster;
    chore_start(&app->chores, &forecaster->chore);
}
