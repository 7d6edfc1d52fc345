#include "ui/composer.h"

#include "base/path.h"
#include "base/text.h"
#include "model/rules.h"
#include "model/weights.h"
#include "ui/app.h"
#include "ui/dialogs.h"
#include "ui/form.h"
#include "ui/output_name.h"

#include <stdlib.h>
#include <string.h>

void composer_init(Composer *composer, const ComposerType *type, WeightUse use)
{
    composer->type = type;
    composer->settings = recipe_for(type->operation).settings;
    composer->base.sliders.use = use;
    composer->base.curves = 1;
    Error ignored;
    preferences_apply(&composer->base.panel.app->preferences, &composer->settings, &ignored);
}

void composer_mark_stale(Panel *panel)
{
    ((Composer *)panel)->planner.stale = true;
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
    composer->next_output =
        wanted ? output_name_for(wanted, &composer->settings, composer->base.panel.app) : NULL;
    free(wanted);
}

bool composer_set_weights(const Composer *composer, int curve, Settings *settings, const char *option,
                          Error *error)
{
    const Sliders *sliders = &composer->base.sliders;
    char *text = weights_print_briefly(sliders_curve(sliders, curve)->values, &sliders->blocks);
    bool ok = text ? settings_set(settings, option, text, error) : fail_memory(error);
    free(text);
    return ok;
}

bool composer_compose(Panel *panel, Recipe *recipe, Error *error)
{
    Composer *composer = (Composer *)panel;
    choose_next_output(composer);
    *recipe = recipe_for(composer->type->operation);
    Settings *settings = &recipe->settings;
    return settings_copy(settings, &composer->settings, error) &&
           composer->type->fill(composer, settings, error) &&
           (composer->next_output ? settings_set(settings, "output", composer->next_output, error)
                                  : fail_memory(error));
}

void composer_update(Panel *panel)
{
    Composer *composer = (Composer *)panel;
    composer->planner.stale |= composer->sliders_seen != composer->base.sliders.version;
    composer->sliders_seen = composer->base.sliders.version;
    planner_update(&composer->planner, panel);
}

static bool accept_output(Panel *panel, int unused, const char *text, Error *error)
{
    (void)unused;
    Composer *composer = (Composer *)panel;
    composer->planner.stale = true;
    if (!*text) {
        settings_unset(&composer->settings, "output");
        return true;
    }
    char *usual = composer->type->default_output(composer);
    if (!usual)
        return fail_memory(error);
    char *path = output_name_from_text(text, path_name(usual), error);
    bool ok = path && settings_set(&composer->settings, "output", path, error);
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

static bool accept_sweep(Panel *panel, int unused, const char *text, Error *error)
{
    (void)unused;
    Composer *composer = (Composer *)panel;
    composer->planner.stale = true;
    if (!*text)
        settings_unset(&composer->settings, "sweep");
    return !*text || settings_set(&composer->settings, "sweep", text, error);
}

void composer_ask_for_sweep(Panel *panel, int unused)
{
    (void)unused;
    const Composer *composer = (Composer *)panel;
    const Sliders *sliders = &composer->base.sliders;
    char offer[64] = "", note[200] = "";
    append(offer, sizeof offer, "%s%s%s=0:1:0.25",
           sliders->active ? composer->type->curves[sliders->active] : "", sliders->active ? ":" : "",
           sliders->blocks.items[sliders->cursor].name);
    append(note, sizeof note,
           "A list or FIRST:LAST:STEP for a block, a range (IN04-IN08=0,1), all blocks (%s=0.2,0.4), or each "
           "in turn "
           "(each=1). Empty for no sweep.",
           composer->type->curves[0]);
    const char *present = settings_text(&composer->settings, "sweep");
    prompt_open(
        panel,
        &(Question){
            .label = "sweep:", .text = present ? present : offer, .note = note, .accept = accept_sweep});
}

static bool accept_rules(Panel *panel, int unused, const char *text, Error *error)
{
    (void)unused;
    Composer *composer = (Composer *)panel;
    Rules rules = {0};
    if (!rules_add(&rules, text, &composer->base.sliders.blocks, error))
        return false;
    composer->planner.stale = true;
    settings_unset(&composer->settings, "rule");
    for (int i = 0; i < rules.count; i++)
        if (!settings_set(&composer->settings, "rule", rule_text(&rules, i), error))
            return false;
    return true;
}

void composer_ask_for_rules(Panel *panel, int unused)
{
    (void)unused;
    const Composer *composer = (Composer *)panel;
    const Sliders *sliders = &composer->base.sliders;
    char text[sizeof((Rules){0}).text] = "";
    const char *rule;
    for (size_t i = 0; (rule = settings_nth(&composer->settings, "rule", i)); i++)
        append(text, sizeof text, "%s%s", i ? ", " : "", rule);
    if (!*text)
        append(text, sizeof text, "%s:attn2:%g",
               sliders->cursor ? sliders->blocks.items[sliders->cursor].name : "",
               sliders_curve(sliders, 0)->values[sliders->cursor]);
    prompt_open(
        panel, &(Question){.label = "rules:",
                           .text = text,
                           .accept = accept_rules,
                           .note = "BLOCKS:TEXTS:VALUE replaces the slider for names that hold one of the "
                                   "texts, such as attn1, attn2 (cross-attention) or ff. An empty field "
                                   "means all, NOT inverts one, and commas separate rules. Empty for none."});
}

static bool load_curves(Composer *composer, const Settings *settings, Lines *warnings, Error *error)
{
    Sliders *sliders = &composer->base.sliders;
    Presets presets;
    bool ok = presets_load(&presets, error);
    WeightContext context = {
        .blocks = &sliders->blocks, .presets = &presets, .use = sliders->use, .warnings = warnings};
    for (sliders->active = 0; ok && composer->type->curves[sliders->active]; sliders->active++) {
        const char *option = composer->type->curves[sliders->active];
        double values[MAX_BLOCKS];
        if (sliders->active && !settings_given(settings, option))
            continue;
        if ((ok = weights_parse(settings_text(settings, option), &context, values, error) ||
                  fail_within(error, "%s", option)))
            sliders_load(sliders, values, "");
    }
    sliders->active = 0;
    presets_free(&presets);
    return ok;
}

bool composer_load(Composer *composer, const Settings *settings, Lines *warnings, Error *error)
{
    composer->planner.stale = true;
    if (!load_curves(composer, settings, warnings, error))
        return false;
    settings_unset(&composer->settings, "sweep");
    const Option *option;
    for (size_t i = 0; (option = option_at(settings->tables, i)); i++)
        if (option->flags & OPTION_STORED)
            settings_unset(&composer->settings, option->name);
    for (const Setting *setting = settings->items; setting < settings->items + settings->count; setting++) {
        option = setting->option;
        bool usual = option->fallback && strcmp(option->fallback, setting->text) == 0 &&
                     !settings_nth(&composer->base.panel.app->preferences.defaults, option->name, 0);
        if (option->flags & OPTION_STORED && option->type != OPTION_WEIGHTS && !usual &&
            !settings_set(&composer->settings, option->name, setting->text, error))
            return false;
    }
    return true;
}

void composer_show_plan(Panel *panel, int unused)
{
    (void)unused;
    verdict_show(panel, &((Composer *)panel)->planner.latest);
}

void composer_destroy(Panel *panel)
{
    Composer *composer = (Composer *)panel;
    planner_free(&composer->planner);
    settings_free(&composer->settings);
    free(composer->next_output);
}
