/* Chooses the blocks that a step's weights and rules are written for. */
#include "ops/step_blocks.h"

#include "base/memory.h"
#include "model/schemes.h"
#include "weights/rules.h"

#include <stdlib.h>
#include <string.h>

static WeightFit fit_of(const Setting *setting, const Blocks *blocks, const Presets *presets)
{
    if (setting->option->type == OPTION_WEIGHTS)
        return weights_fit(setting->text, &(WeightContext){.blocks = blocks, .presets = presets});
    if (strcmp(setting->option->name, "rule") != 0)
        return FIT_ALWAYS;
    Rules rules = {0};
    return rules_add(&rules, setting->text, blocks, &(Error){0}) ? FIT_BY_NAME : FIT_NOT;
}

/* The loosest fit among the first settings. */
static WeightFit fit_of_first(const Settings *settings, size_t count, const Blocks *blocks,
                              const Presets *presets)
{
    WeightFit loosest = FIT_ALWAYS;
    for (size_t i = 0; i < count && loosest != FIT_NOT; i++) {
        WeightFit fit = fit_of(&settings->items[i], blocks, presets);
        loosest = MIN(loosest, fit);
    }
    return loosest;
}

/* Where no blocks suit them all, the earlier settings decide, so that the refusal is of the odd one. */
BlockScheme settings_choose_scheme(const Settings *settings, const BlockChoices *choices,
                                   const Presets *presets)
{
    for (size_t count = settings->count; count > 0; count--) {
        WeightFit fits[SCHEME_COUNT];
        for (BlockScheme scheme = 0; scheme < SCHEME_COUNT; scheme++)
            fits[scheme] = choices->of[scheme].count
                               ? fit_of_first(settings, count, &choices->of[scheme], presets)
                               : FIT_NOT;
        BlockScheme scheme = weights_best_fit(fits);
        if (fits[scheme] != FIT_NOT)
            return scheme;
    }
    return SCHEME_OWN;
}

bool settings_name_blocks(const Settings *settings)
{
    for (const Setting *setting = settings->items; setting < settings->items + settings->count; setting++)
        if (setting->option->type == OPTION_WEIGHTS
                ? !parse_number(setting->text, &(double){0})
                : equals_any(setting->option->name, LIST("rule", "sweep")))
            return true;
    return false;
}

/* Most weights name the model's own blocks or none, and then the others need not be found. */
static BlockScheme choose(Step *step, const Model *model, const Lora *lora)
{
    const Presets *presets = step_presets(step);
    if (fit_of_first(&step->settings, step->settings.count, &step->blocks, presets) >= FIT_BY_NAME)
        return SCHEME_OWN;
    BlockChoices *choices = xcalloc(1, sizeof *choices);
    choices->of[SCHEME_OWN] = step->blocks;
    if (lora)
        lora_other_blocks(lora, choices);
    else
        model_other_blocks(model, choices);
    BlockScheme scheme = settings_choose_scheme(&step->settings, choices, presets);
    if (scheme != SCHEME_OWN) {
        char names[128] = "";
        blocks_describe(&choices->of[scheme], names, sizeof names);
        lines_add(&step->notes, "%-8s %s (%s), for which the weights are written", "blocks",
                  blocks_owner(&choices->of[scheme]).text, names);
    }
    free(choices);
    return scheme;
}

void step_choose_blocks(Step *step, const Model *model, Family family, int *assigned)
{
    model_blocks(model, family, &step->blocks, assigned);
    BlockScheme scheme = choose(step, model, NULL);
    if (scheme != SCHEME_OWN)
        model_blocks_in(model, family, scheme, &step->blocks, assigned);
}

BlockScheme step_choose_lora_scheme(Step *step, const Lora *lora)
{
    return choose(step, NULL, lora);
}
