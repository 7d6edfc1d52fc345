/* lora extract: the difference between a fine-tune and its base, as a LoRA with kohya's names. */
#include "base/json.h"
#include "base/path.h"
#include "format/metadata.h"
#include "model/lora/naming.h"
#include "ops/input.h"
#include "ops/lora/match.h"
#include "ops/operation.h"
#include "ops/rewrite/writer.h"

#include <string.h>

enum {
    MOST_PIECES = 4
};

typedef struct {
    const Model *models[2];
    Naming naming;
    const Settings *settings;
    Plan *plan;
    Manuscript manuscript;
} Extractor;

/* The layers that kohya trains: attention and MLPs, and on request the rest of the UNet's blocks. */
static bool is_covered(Family family, const Entry *entry, bool convolutions)
{
    const Tensor *tensor = entry->tensor;
    Alias alias;
    if (tensor->rank < 2 || !tensor->elements || !dtype_is_computed(tensor->dtype) ||
        entry->part == PART_VAE || entry->part == PART_EMA)
        return false;
    if (family == FAMILY_UNKNOWN)
        return ends_with(entry->key, ".weight") && !strstr(entry->key, "embed") &&
               (convolutions || tensor->elements == tensor->shape[0] * tensor->shape[1]);
    if (!alias_in_diffusers(family, entry->key, 0, &alias))
        return false;
    if (entry->part == PART_TEXT_ENCODER)
        return strstr(alias.name, ".encoder.") && !strstr(alias.name, "relative_attention_bias");
    return strstr(alias.name, ".attentions.") || strstr(alias.name, "transformer_blocks.") ||
           (convolutions && (strstr(alias.name, ".resnets.") || strstr(alias.name, "samplers.")));
}

static bool add_drafts(Extractor *extractor, const Entry *tuned, const Entry *base, Error *error)
{
    const Model *const *models = extractor->models;
    if (!tensor_same_shape(tuned->tensor, base->tensor) || !dtype_is_computed(base->tensor->dtype))
        return fail(error, "no match: %.200s is %s %s in %s, but %s %s in %s", tuned->key,
                    dtype_name(tuned->tensor->dtype), tensor_shape_label(tuned->tensor).text,
                    models[0]->file.path, dtype_name(base->tensor->dtype),
                    tensor_shape_label(base->tensor).text, models[1]->file.path);
    Layer whole = layer_like(tuned->tensor);
    Dtype kept = model_kept_dtype(models[0], tuned->tensor);
    Alias module;
    if (!naming_module(&extractor->naming, tuned->key, 0, &module))
        return fail(error, "%s: the name %.200s is too long for a module's", models[0]->file.path,
                    tuned->key);
    for (int piece = 0; piece < MOST_PIECES && naming_module(&extractor->naming, tuned->key, piece, &module);
         piece++) {
        Span span = portion_span(module.portion, tuned->key, whole.rows);
        Window window = {.first = span.first * whole.columns};
        Draft *draft = &extractor->manuscript.drafts[extractor->manuscript.count];
        *draft = (Draft){.name = arena_printf(&extractor->plan->stream.arena, "%s", module.name),
                         .up = extractor->naming.up,
                         .down = extractor->naming.down,
                         .shape = *tuned->tensor,
                         .weight = {.rows = span.count, .columns = whole.columns},
                         .tuned = source_from_file(&models[0]->file, tuned->tensor, window),
                         .base = source_from_file(&models[1]->file, base->tensor, window),
                         .dtype = output_dtype(extractor->settings, DTYPE_IS_FP8(kept) ? DTYPE_F16 : kept),
                         .part = tuned->part,
                         .has_alpha = true,
                         .form = FORM_FITTED};
        if (!draft->name)
            return fail_memory(error);
        extractor->manuscript.count += span.count > 0;
    }
    return true;
}

static bool find_layers(Extractor *extractor, Error *error)
{
    const Model *tuned = extractor->models[0], *base = extractor->models[1];
    Plan *plan = extractor->plan;
    size_t one_sided = 0;
    if (!(extractor->manuscript.drafts =
              arena_alloc(&plan->stream.arena, MOST_PIECES * tuned->count, sizeof(Draft))))
        return fail_memory(error);
    for (const Entry *entry = tuned->entries; entry < tuned->entries + tuned->count; entry++) {
        const Entry *twin = model_find(base, entry->key);
        bool covered =
            is_covered(extractor->naming.family, entry, settings_given(extractor->settings, "conv-rank"));
        one_sided += covered && !twin;
        plan->fates[FATE_LEFT_OUT][entry->part] += !covered || !twin;
        if (covered && twin && !add_drafts(extractor, entry, twin, error))
            return false;
    }
    if (one_sided)
        lines_add(&plan->warnings, "%zu layer%s of %s %s not in %s, and left out", one_sided,
                  PLURAL(one_sided), path_name(tuned->file.path), one_sided == 1 ? "is" : "are",
                  path_name(base->file.path));
    return extractor->manuscript.count || fail(error, "no match: %s and %s share no layer that a LoRA covers",
                                               tuned->file.path, base->file.path);
}

static cJSON *describe(const Model *tuned, Family family)
{
    const FamilyTraits *traits = &family_traits[family];
    const char *synthetic = cJSON_GetStringValue(json_get(tuned->file.metadata, METADATA_SYNTHETIC));
    cJSON *metadata = cJSON_CreateObject();
    return json_finish(metadata,
                       metadata_set(metadata, "ss_network_module", traits->kohya_module) &&
                           (!traits->kohya_version ||
                            metadata_set(metadata, "ss_base_model_version", traits->kohya_version)) &&
                           (!synthetic || metadata_set(metadata, METADATA_SYNTHETIC, synthetic)));
}

static bool plan_extract(const Settings *settings, Plan *plan, Error *error)
{
    if (!settings_given(settings, "rank"))
        return fail_usage(error, "lora extract needs --rank N, the highest rank to write");
    Extractor extractor = {.settings = settings, .plan = plan};
    for (size_t i = 0; i < COUNT_OF(extractor.models); i++) {
        extractor.models[i] = input_open_checkpoint(plan, settings->operands.items[i], NULL,
                                                    "but lora extract takes two checkpoints", error);
        if (!extractor.models[i])
            return false;
    }
    Family family;
    if (!model_shared_family(extractor.models, COUNT_OF(extractor.models), &family, error))
        return false;
    extractor.naming = naming_standard(NAMING_KOHYA, family);
    Ranks ranks = ranks_from_settings(settings);
    return model_blocks(extractor.models[0], family, &plan->blocks, NULL, error) &&
           find_layers(&extractor, error) &&
           stream_add_sink(&plan->stream, settings_text(settings, "output"),
                           describe(extractor.models[0], family), error) &&
           writer_plan(&extractor.manuscript, &ranks, settings, plan, error);
}

const Operation extract_operation = {
    .name = "lora extract",
    .summary = "make a LoRA of the difference between a fine-tune and its base",
    .operands = "TUNED BASE",
    .min_operands = 2,
    .max_operands = 2,
    .tables = (const Option *const[]){output_options, rank_options, sweep_options, device_options,
                                      common_options, NULL},
    .plan = plan_extract,
};
