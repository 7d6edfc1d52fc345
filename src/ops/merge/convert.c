/* convert: a merge of one model, which only copies. */
#include "format/hashes.h"
#include "format/metadata.h"
#include "ops/lora/header.h"
#include "ops/merge/merger.h"
#include "stream/seal.h"

#include <string.h>

static const Choice vae_choices[] = {{"keep", NULL, "its own"}, {0}};

static const Option options[] = {
    {.name = "vae",
     .type = OPTION_MODEL,
     .flags = OPTION_STORED,
     .value_name = "FROM",
     .fallback = "keep",
     .help = "keep, or a VAE or checkpoint file",
     .choices = vae_choices},
    {.name = "prune",
     .type = OPTION_FLAG,
     .flags = OPTION_STORED,
     .help = "drop EMA weights and optimizer state"},
    {0},
};

/* How the weights came about says more than this conversion does. */
static cJSON *inherit_with_recipe(const cJSON *metadata)
{
    cJSON *copy = metadata_inherit(metadata);
    const char *recipe = cJSON_GetStringValue(json_get(metadata, RECIPE_METADATA_KEY));
    bool converted_before = recipe && strstr(recipe, "\"operation\":\"convert\"");
    return json_finish(
        copy, copy && (!recipe || converted_before || metadata_set(copy, EARLIER_RECIPE_KEY, recipe)));
}

/* Loaders need more of a LoRA than its tensors, and trust its hashes. */
static bool finish_lora(Plan *plan, const Model *model, Error *error)
{
    Sink *sink = plan->stream.sinks;
    plan->refuses_overflow = true;
    bool narrowed = !DTYPE_IS_FP8(model_main_dtype(model));
    for (size_t i = 0; narrowed && i < sink->count; i++) {
        if (sink->tensors[i].dtype == DTYPE_F8_E4M3) {
            lines_add(&plan->warnings,
                      "E4M3 rounds what is below 0.001 to 0, which in many LoRAs is most of the up factors");
            break;
        }
    }
    return lora_copy_peft_config(plan, model->lora, error) &&
           ((lora_keep_essentials(sink, model->lora) &&
             seal_request(sink, json_get(model->file.metadata, MODELSPEC_HASH_KEY))) ||
            fail_memory(error));
}

static bool plan_convert(const Settings *settings, Plan *plan, Error *error)
{
    const Model *model = plan_open_input(plan, settings->operands.items[0], NULL, error);
    if (!model || !model_check_readable(model, error))
        return false;
    if (model->lora && !settings_choice(settings, "vae"))
        return fail(error, "--vae: %s is a LoRA, which has no VAE", model->file.path);
    if (model->file.nested && format_of_output(settings_text(settings, "output")) == FORMAT_TORCH)
        return fail(
            error,
            "%s is nested, as embeddings and hypernetworks are, and its loader would not know a flat copy",
            model->file.path);
    if (model->file.nested)
        lines_add(&plan->warnings,
                  "%s is nested: its keys are joined by dots, and nothing but its tensors is kept",
                  model->file.path);
    Merger merger = {.settings = settings,
                     .plan = plan,
                     .models = {model},
                     .count = 1,
                     .mix.prune = settings_given(settings, "prune")};
    return model_blocks(model, family_first(model->families), &plan->blocks, NULL, error) &&
           stream_add_sink(&plan->stream, settings_text(settings, "output"),
                           inherit_with_recipe(model->file.metadata), error) &&
           merger_choose_vae(&merger, error) && merger_fill_sink(&merger, error) &&
           (model->lora ? finish_lora(plan, model, error) : plan_copy_config(plan, model, error));
}

const Operation convert_operation = {
    .name = "convert",
    .summary = "change a model's format or dtype, drop its EMA, or swap its VAE",
    .operands = "IN",
    .min_operands = 1,
    .max_operands = 1,
    .tables =
        (const Option *const[]){output_options, options, sweep_options, device_options, common_options, NULL},
    .plan = plan_convert,
};
