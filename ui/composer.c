#include "ui/composer.h"

#include "base/path.h"
#include "base/text.h"
#include "model/weights.h"
#include "ui/app.h"
#include "ui/dialogs.h"
#include "ui/output_name.h"

#include <stdlib.h>
#include <string.h>

void composer_init(Composer *composer, const ComposerType *type, WeightUse use)
{
    composer->type = type;
    composer->settings = recipe_for(type->operation).settings;
    composer->base.sliders.use = use;
    composer->base.curves = 1;
}

void composer_mark_stale(Panel *panel)
{
    ((Composer *)panel)->stale = true;
}

static char *wanted_output(const Composer *composer)
{
    const char *chosen = settings_text(&composer->settings, "output");
    return chosen ? strdup(chosen) : composer->type->default_output(composer);
}

static void choose_next_output(Composer *composer)
{
    char *wanted = wanted_output(composer);
    free(composer->next_output);
    composer->next_output = wanted;
    if (wanted && !settings_given(&composer->settings, "force")) {
        composer->next_output = output_name_numbered(wanted, &composer->base.panel.app->queue);
        free(wanted);
    }
}

bool composer_set_weights(const Composer *composer, int curve, Settings *settings, const char *option,
                          Error *error)
{
    const Sliders *sliders = &composer->base.sliders;
    char *text = weights_print(sliders_curve(sliders, curve)->values, sliders->blocks.count);
    bool ok = text ? settings_set(settings, option, text, error) : fail_memory(error);
    free(text);
    return ok;
}

static bool build_recipe(Composer *composer, Recipe *recipe, Error *error)
{
    choose_next_output(composer);
    *recipe = recipe_for(composer->type->operation);
    Settings *settings = &recipe->settings;
    if (settings_copy(settings, &composer->settings, error) &&
        composer->type->fill(composer, settings, error) &&
        (composer->next_output ? settings_set(settings, "output", composer->next_output, error)
                               : fail_memory(error)))
        return true;
    settings_free(settings);
    return false;
}

void composer_update(Panel *panel)
{
    Composer *composer = (Composer *)panel;
    App *app = panel->app;
    preset_saver_collect(&composer->base);
    composer->stale |= composer->sliders_seen != composer->base.sliders.version;
    composer->sliders_seen = composer->base.sliders.version;
    if (!planner_collect(&composer->planner) || !composer->stale || app->screens[app->current] != panel)
        return;

    composer->stale = false;
    Recipe recipe;
    Error error;
    if (build_recipe(composer, &recipe, &error))
        planner_start(&composer->planner, recipe, app->wake_fd);
    else
        planner_refuse(&composer->planner, error.message);
}

void composer_run(Panel *panel, int unused)
{
    (void)unused;
    Recipe recipe;
    Error error;
    if (!build_recipe((Composer *)panel, &recipe, &error) ||
        !queue_add(&panel->app->queue, &recipe, true, &error))
        app_complain(panel->app, &error);
    settings_free(&recipe.settings);
    composer_mark_stale(panel);
}

static bool accept_output(Panel *panel, int unused, const char *text, Error *error)
{
    (void)unused;
    Composer *composer = (Composer *)panel;
    composer->stale = true;
    if (!*text) {
        settings_unset(&composer->settings, "output");
        return true;
    }
    char *usual = composer->type->default_output(composer);
    if (!usual)
        return fail_memory(error);
    char *path = output_name_from_text(text, path_name(usual), error);
    bool ok = path && (ends_with_any_case(path, SAFETENSORS_EXTENSION)
                           ? settings_set(&composer->settings, "output", path, error)
                           : fail(error, "only " SAFETENSORS_EXTENSION " files can be written"));
    free(path);
    free(usual);
    return ok;
}

void composer_ask_for_output(Panel *panel, int unused)
{
    (void)unused;
    char *path = wanted_output((Composer *)panel);
    prompt_open(panel, &(Question){.label = "output:",
                                   .text = path,
                                   .hint = ((Composer *)panel)->type->output_hint,
                                   .path = true,
                                   .accept = accept_output});
    free(path);
}

void composer_ask_for_options(Panel *panel, int unused)
{
    (void)unused;
    Composer *composer = (Composer *)panel;
    form_open(panel, &composer->settings, composer->type->own_options, composer_mark_stale);
}

void composer_show_plan(Panel *panel, int unused)
{
    (void)unused;
    const Verdict *verdict = &((Composer *)panel)->planner.latest;
    Lines lines = {0};
    if (!verdict->ok)
        lines_add(&lines, "%-8s %s", "refused", verdict->text);
    for (size_t i = 0; i < verdict->warnings.count; i++)
        lines_add(&lines, "%-8s %s", "warning", verdict->warnings.items[i]);
    lines_extend(&lines, &verdict->report);
    pager_open(panel, "Plan", lines, true);
}

void composer_destroy(Panel *panel)
{
    Composer *composer = (Composer *)panel;
    preset_saver_finish(&composer->base);
    planner_free(&composer->planner);
    settings_free(&composer->settings);
    free(composer->next_output);
}
