/* The grammars of block weights, rules, prompt tags and sweeps. The data's first byte picks the model. */
#include "models.h"

#include "lora/tag.h"
#include "recipe/sweep.h"
#include "weights/rules.h"
#include "weights/weights.h"

#include <math.h>
#include <string.h>

static void check_printed_weights(char *text, const WeightContext *context, const double *weights)
{
    double again[MAX_BLOCKS];
    Error error;
    REQUIRE(text && weights_parse(text, context, again, &error));
    for (int i = 0; i < context->blocks->count; i++)
        REQUIRE(isfinite(weights[i]) && again[i] == weights[i]);
    free(text);
}

static void fuzz_weights(const char *text, const Blocks *blocks, WeightUse use)
{
    static Presets presets;
    Error error = {0};
    if (!presets.count)
        presets_load(&presets);
    Lines warnings = {0};
    WeightContext context = {blocks, &presets, use, use == USE_LORA ? (double[MAX_BLOCKS]){1} : NULL,
                             &warnings};
    double weights[MAX_BLOCKS];
    if (explained(weights_parse(text, &context, weights, &error), &error)) {
        check_printed_weights(weights_print(weights, blocks), &context, weights);
        check_printed_weights(weights_print_briefly(weights, blocks), &context, weights);
    }
    lines_free(&warnings);

    Preset preset = {.name = "saved"}, again;
    if (!explained(weights_parse_preset(text, &presets, &preset, &error), &error))
        return;
    char *stored = check_printed(preset_to_json(&preset));
    cJSON *json = json_parse(stored, SIZE_MAX, &error);
    REQUIRE(preset_from_json(&again, json, &error) && preset_equal(&preset, &again));
    cJSON_Delete(json);
    free(stored);
}

static void fuzz_rules(const char *text, const Blocks *blocks)
{
    Rules rules = {0}, again = {0};
    Error error = {0};
    if (!explained(rules_add(&rules, text, blocks, &error), &error))
        return;
    for (int i = 0; i < rules.count; i++)
        REQUIRE(isfinite(rules.items[i].value) && rules_add(&again, rule_text(&rules, i), blocks, &error));
    REQUIRE(again.count == rules.count && again.digest == rules.digest);
    for (int block = NO_BLOCK; block < blocks->count; block += 3) {
        const char *const *names = LIST("attn2.to_k.weight", "ff");
        int index = rules_find(&rules, block, names);
        REQUIRE(index == rules_find(&again, block, names));
        REQUIRE(index == NO_RULE || rule_covers(&rules.items[index], block));
    }
}

static void fuzz_tags(char *text)
{
    Error error = {0};
    Tag tag;
    while ((text = tag_find(text)) && explained(tag_parse(&text, &tag, &error), &error)) {
        REQUIRE(*tag.name && (!tag.strength || parse_number(tag.strength, &(double){0})));
        REQUIRE(!tag.text_strength || (tag.strength && parse_number(tag.text_strength, &(double){0})));
    }
}

static void check_variants(const Sweep *sweep, const char *folder)
{
    REQUIRE(sweep->count > 0 && sweep->count <= MAX_SWEEP);
    for (size_t i = 0; i < sweep->count; i++) {
        const Settings *settings = &sweep->variants[i].settings;
        const char *output = settings_text(settings, "output"), *name = after_prefix(output, folder);
        check_settings(settings);
        REQUIRE(name && !strchr(name, '/') && !settings_given(settings, "sweep"));
        REQUIRE(i == 0 || strcmp(output, settings_text(&sweep->variants[i - 1].settings, "output")) != 0);
    }
}

static void fuzz_sweep(const char *text)
{
    static Path model;
    REQUIRE(*model.text ||
            write_listed_model("a.safetensors",
                               (char[]){"model.diffusion_model.input_blocks.1.0.weight F16 4\n"
                                        "model.diffusion_model.output_blocks.11.0.weight F16 4"},
                               &model));
    Recipe recipe = recipe_for(&merge_operation);
    Settings *settings = &recipe.settings;
    Error error = {0};
    for (int i = 0; i < 3; i++)
        settings_add_operand(settings, model.text);
    REQUIRE(settings_set(settings, "method", "triple_sum", &error) &&
            settings_set(settings, "beta", "0.25", &error) &&
            settings_set(settings, "output", scratch_path("mix-{}.safetensors").text, &error));
    Plan plan = {0};
    Sweep sweep = {0};
    if (explained(settings_set(settings, "sweep", text, &error) &&
                      sweep_expand(&recipe, &plan, &sweep, &error),
                  &error))
        check_variants(&sweep, scratch_path("").text);
    sweep_free(&sweep);
    plan_free(&plan);
    settings_free(settings);
}

void fuzz_one(char mode, char *data, size_t size)
{
    if (size == 0)
        return;
    unsigned choice = (unsigned char)*data++;
    Blocks blocks;
    Family family = (Family)(choice / 2) % (family_count() + 1);
    blocks_of_family(&blocks, family < family_count() ? family : FAMILY_UNKNOWN);
    for (int i = 0; i < blocks.count; i++)
        blocks.items[i].tensors = 1;
    if (mode == 'w')
        fuzz_weights(data, &blocks, choice % 2 ? USE_LORA : USE_MERGE);
    else if (mode == 'r')
        fuzz_rules(data, &blocks);
    else if (mode == 't')
        fuzz_tags(data);
    else if (mode == 's')
        fuzz_sweep(data);
}
