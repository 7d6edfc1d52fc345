/* lora extract: the difference between a fine-tune and its base, as a LoRA with kohya's names. */
#include "base/json.h"
#include "base/path.h"
#include "format/metadata.h"
#include "lora/naming.h"
#include "ops/bake/omissions.h"
#include "ops/lora_factor/internal.h"
#include "ops/operation.h"

#include <string.h>

enum {
    MOST_FUSED_PARTS = 4 /* modules in one fused weight: query, key, value and MLP */
};

typedef struct {
    const Model *models[2];
    Naming naming;
    Step *step;
    OutputLora output_lora;
} Extractor;

/* The layers that kohya trains: attention and MLPs, and on request the rest of the UNet's blocks. */
static bool is_covered(Family family, const ModelTensor *entry, bool convolutions)
{
    const Tensor *tensor = entry->tensor;
    OldMappedName mapped;
    if (tensor->rank < 2 || !tensor->elements || !dtype_is_computable(tensor->dtype) ||
        entry->part == PART_VAE || entry->part == PART_EMA)
        return false;
    if (family == FAMILY_UNKNOWN)
        return ends_with(entry->key, ".weight") && !strstr(entry->key, "embed") &&
               (convolutions || tensor->elements == tensor->shape[0] * tensor->shape[1]);
    if (!name_in_diffusers(family, entry->key, 0, &mapped))
        return false;
    if (entry->part == PART_TEXT_ENCODER)
        return strstr(mapped.name, ".encoder.") && !strstr(mapped.name, "relative_attention_bias");
    return strstr(mapped.name, ".attentions.") || strstr(mapped.name, "transformer_blocks.") ||
           (convolutions && (strstr(mapped.name, ".resnets.") || strstr(mapped.name, "samplers.")));
}

static bool add_modules(Extractor *extractor, const ModelTensor *tuned, const ModelTensor *base, Error *error)
{
    const Model *const *models = extractor->models;
    if (!tensor_same_shape(tuned->tensor, base->tensor) || !dtype_is_computable(base->tensor->dtype))
        return fail(error, "no match: %.200s is %s %s in %s, but %s %s in %s", tuned->key,
                    dtype_name(tuned->tensor->dtype), tensor_shape_label(tuned->tensor).text,
                    models[0]->file.path, dtype_name(base->tensor->dtype),
                    tensor_shape_label(base->tensor).text, models[1]->file.path);
    TensorDelta whole = tensor_delta_like(tuned->tensor);
    Dtype kept = model_kept_dtype(models[0], tuned->tensor);
    OldMappedName module;
    if (!naming_module(&extractor->naming, tuned->key, 0, &module))
        return fail(error, "%s: the name %.200s is too long for a module's", models[0]->file.path,
                    tuned->key);
    for (int nth = 0; nth < MOST_FUSED_PARTS && naming_module(&extractor->naming, tuned->key, nth, &module);
         nth++) {
        Span span = fused_part_span(module.fused_part, tuned->key, whole.rows);
        Window window = {.first = span.first * whole.columns};
        OutputModule *output = &extractor->output_lora.modules[extractor->output_lora.count];
        *output = (OutputModule){
            .name = arena_printf(extractor->step->arena, "%s", module.name),
            .up = extractor->naming.up,
            .down = extractor->naming.down,
            .shape = *tuned->tensor,
            .weight = {.rows = span.count, .columns = whole.columns},
            .tuned =
                node_window(extractor->step->graph, tuned->tensor->value, window, span.count * whole.columns),
            .base =
                node_window(extractor->step->graph, base->tensor->value, window, span.count * whole.columns),
            .dtype = output_dtype(&extractor->step->settings, DTYPE_IS_FP8(kept) ? DTYPE_F16 : kept),
            .part = tuned->part,
            .has_alpha = true,
            .form = FORM_FITTED};

        extractor->output_lora.count += span.count > 0;
    }
    return true;
}

static bool check_one_sided(const Extractor *extractor, int side, bool convolutions, Error *error)
{
    const Model *model = extractor->models[side], *other = extractor->models[!side];
    Omissions omissions = {0};
    for (const ModelTensor *entry = model->entries; entry < model->entries + model->count; entry++)
        if (!model_find(other, entry->key) && is_covered(extractor->naming.family, entry, convolutions) &&
            !model_may_lack(other, entry->key, entry->part))
            omissions_add(&omissions, "%.200s is not in %s; use the whole model that was tuned", entry->key,
                          path_name(other->file.path));
    return omissions_refuse(&omissions, &model->file, "compared", true, extractor->step, error);
}

static bool find_layers(Extractor *extractor, Error *error)
{
    const Model *tuned = extractor->models[0], *base = extractor->models[1];
    Step *step = extractor->step;
    bool convolutions = settings_given(&step->settings, "conv-rank");
    if (!(extractor->output_lora.modules =
              arena_try_alloc(step->arena, MOST_FUSED_PARTS * tuned->count, sizeof(OutputModule))))
        return fail_memory(error);
    for (const ModelTensor *entry = tuned->entries; entry < tuned->entries + tuned->count; entry++) {
        const ModelTensor *twin = model_find(base, entry->key);
        bool covered = is_covered(extractor->naming.family, entry, convolutions);
        step->actions[ACTION_LEFT_OUT][entry->part] += !covered || !twin;
        if (covered && twin && !add_modules(extractor, entry, twin, error))
            return false;
    }
    if (!extractor->output_lora.count)
        return fail(error, "no match: %s and %s share no layer that a LoRA covers", tuned->file.path,
                    base->file.path);
    return check_one_sided(extractor, 0, convolutions, error) &&
           check_one_sided(extractor, 1, convolutions, error);
}

static cJSON *describe(const Model *tuned, Family family)
{
    const FamilyTraits *traits = family_traits(family);
    const char *synthetic = cJSON_GetStringValue(json_get(tuned->file.metadata, METADATA_SYNTHETIC));
    cJSON *metadata = cJSON_CreateObject();
    metadata_set(metadata, "ss_network_module", traits->kohya_module);
    if (traits->kohya_version)
        metadata_set(metadata, "ss_base_model_version", traits->kohya_version);
    if (synthetic)
        metadata_set(metadata, METADATA_SYNTHETIC, synthetic);
    return metadata;
}

static bool build_extract(Step *step, Error *error)
{
    if (!settings_given(&step->settings, "rank"))
        return fail_usage(error, "lora extract needs --rank N, the highest rank to write");
    Extractor extractor = {.step = step};
    for (size_t i = 0; i < COUNT_OF(extractor.models); i++) {
        extractor.models[i] = step_checkpoint(step, NULL, i, "but lora extract takes two checkpoints", error);
        if (!extractor.models[i])
            return false;
    }
    Family family;
    if (!model_shared_family(extractor.models, COUNT_OF(extractor.models), &family, error))
        return false;
    extractor.naming = naming_standard(NAMING_KOHYA, family);
    Ranks ranks = ranks_from_settings(&step->settings);
    model_blocks(extractor.models[0], family, &step->blocks, NULL);
    if (!find_layers(&extractor, error))
        return false;
    step_add_result(step, describe(extractor.models[0], family));
    return writer_plan(&extractor.output_lora, &ranks, step, error);
}

const Operation extract_operation = {
    .name = "lora extract",
    .summary = "make a LoRA of the difference between a fine-tune and its base",
    .operands = "TUNED BASE",
    .min_operands = 2,
    .max_operands = 2,
    .tables = (const Option *const[]){output_options, rank_options, sweep_options, device_options,
                                      common_options, NULL},
    .build = build_extract,
    .must_be_written = true,
};
