/* sdbench meh: turns sd-meh's command line into a merge. */
#include "base/text.h"
#include "cli/commands.h"
#include "cli/meh_options.h"
#include "cli/print.h"
#include "model/weights.h"
#include "ops/merge/methods.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    const char *option; /* of the merge */
    const char *list, *base, *preset, *second, *share;
} WeightFlags;

static const WeightFlags curves[] = {
    {"alpha", "weights_alpha", "base_alpha", "block_weights_preset_alpha", "block_weights_preset_alpha_b",
     "presets_alpha_lambda"},
    {"beta", "weights_beta", "base_beta", "block_weights_preset_beta", "block_weights_preset_beta_b",
     "presets_beta_lambda"},
};

/* `context` has SD1's blocks, as sd-meh has. */
static bool read_flag(const Settings *flags, const char *name, const WeightContext *context, double *weights,
                      Error *error)
{
    return weights_parse(settings_text(flags, name), context, weights, error) ||
           fail_within(error, "--%s", name);
}

static bool read_first(const Settings *flags, const WeightFlags *names, const WeightContext *context,
                       double *weights, Error *error)
{
    if (settings_given(flags, names->preset))
        return read_flag(flags, names->preset, context, weights, error);
    const char *list = settings_text(flags, names->list);
    int count = 1;
    for (const char *comma = list; comma && (comma = strchr(comma, ',')); comma++)
        count += comma[1] != '\0';
    if (count != 1 && count != context->blocks->count - 1)
        return fail_usage(error, "--%s: %d values given, but it takes 25, with the base's in --%s",
                          names->list, count, names->base);
    if (list && !read_flag(flags, names->list, context, weights, error))
        return false;
    for (int i = 0; i < (list ? 1 : context->blocks->count); i++)
        weights[i] = settings_number(flags, names->base);
    return true;
}

static bool mix_in_second(const Settings *flags, const WeightFlags *names, const WeightContext *context,
                          double *weights, Error *error)
{
    double second[MAX_BLOCKS] = {0}, share = settings_number(flags, names->share);
    if (!settings_given(flags, names->second))
        return true;
    if (!settings_given(flags, names->share))
        return fail_usage(error, "--%s needs --%s, its share", names->second, names->share);
    if (!read_flag(flags, names->second, context, second, error))
        return false;
    for (int i = 0; i < context->blocks->count; i++)
        weights[i] = (1 - share) * weights[i] + share * second[i];
    return true;
}

static bool set_weights(const Settings *flags, const WeightFlags *names, Settings *settings, Error *error)
{
    Blocks blocks;
    Presets presets;
    blocks_of_family(&blocks, FAMILY_SD1);
    if (!presets_load(&presets, error))
        return false;
    WeightContext context = {.blocks = &blocks, .presets = &presets};
    double weights[MAX_BLOCKS] = {0};
    char *text = NULL;
    bool ok =
        read_first(flags, names, &context, weights, error) &&
        mix_in_second(flags, names, &context, weights, error) &&
        ((text = weights_print(weights, blocks.count)) ? settings_set(settings, names->option, text, error)
                                                       : fail_memory(error));
    free(text);
    presets_free(&presets);
    return ok;
}

static bool set_models(const Settings *flags, const Method *method, Settings *settings, Error *error)
{
    static const char *const names[MAX_TERMS] = {"model_a", "model_b", "model_c"};
    for (int i = 0; i < LESSER(method->inputs, MAX_TERMS); i++) {
        if (!settings_given(flags, names[i]))
            return fail_usage(error, "%s needs -%c FILE", method->choice.name, 'a' + i);
        if (!settings_add_operand(settings, settings_text(flags, names[i]), error))
            return false;
    }
    return settings_set(settings, "method", method->choice.name, error);
}

static bool set_options(const Settings *flags, Settings *settings, Error *error)
{
    char *output;
    if (asprintf(&output, "%s.%s", settings_text(flags, "output_path"),
                 settings_text(flags, "output_format")) < 0)
        return fail_memory(error);
    const char *const options[][2] = {
        {"output", output},
        {"force", ""},
        {"dtype", strcmp(settings_text(flags, "precision"), "16") == 0 ? "f16" : "f32"},
        {"device", settings_text(flags, settings_given(flags, "work_device") ? "work_device" : "device")},
        {"threads", settings_text(flags, "threads")},
        {"clip", settings_text(flags, "weights_clip")},
        {"networks-only", settings_text(flags, "prune")},
        {"rebasin", settings_given(flags, "re_basin") ? settings_text(flags, "re_basin_iterations") : NULL},
    };
    bool ok = true;
    for (size_t i = 0; ok && i < COUNT_OF(options); i++)
        ok = !options[i][1] || settings_set(settings, options[i][0], options[i][1], error);
    free(output);
    /* The rest are sdbench's own, and mean the same to a merge. */
    for (const Setting *setting = flags->items; ok && setting < flags->items + flags->count; setting++)
        ok = setting->option->letter || setting->option->brief ||
             settings_set(settings, setting->option->name, setting->text, error);
    return ok;
}

static bool run(const Settings *flags, Error *error)
{
    if (flags->operands.count)
        return fail_usage(error, "\"%.80s\" belongs to no flag; the models are -a, -b and -c",
                          flags->operands.items[0]);
    if (!settings_given(flags, "merging_method"))
        return fail_usage(error, "meh needs -m METHOD; `sdbench meh --help` lists them");
    const Method *method = (const Method *)settings_choice(flags, "merging_method");
    const char *level = settings_text(flags, "logging_level");
    Verbosity verbosity = strcmp(level, "INFO") == 0      ? SAY_ALL
                          : strcmp(level, "WARNING") == 0 ? SAY_WARNINGS
                                                          : SAY_ERRORS;
    if (method->inputs < MAX_TERMS && settings_given(flags, "model_c") && verbosity != SAY_ERRORS)
        print_warning("-c is ignored: the method takes two models");
    Recipe recipe = recipe_for(&merge_operation);
    bool ok = set_models(flags, method, &recipe.settings, error) &&
              set_options(flags, &recipe.settings, error) &&
              set_weights(flags, &curves[0], &recipe.settings, error) &&
              (!method->uses_beta || set_weights(flags, &curves[1], &recipe.settings, error)) &&
              command_run_recipe(&recipe, verbosity, error);
    settings_free(&recipe.settings);
    return ok;
}

const Command meh_command = {
    .name = "meh",
    .operands = "-a FILE -b FILE -m METHOD",
    .summary = "merge with the flags and defaults of sd-meh",
    .tables = (const Option *const[]){meh_options, sweep_options, common_options, NULL},
    .run = run,
    .own_defaults = true, /* sd-meh's */
};
