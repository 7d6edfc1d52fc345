#include "ops/copy.h"

#include "base/path.h"
#include "format/metadata.h"
#include "graph/leaves.h"

#include <string.h>

static bool is_dropped_by_name(const Step *step, const char *key)
{
    const char *glob;
    for (size_t i = 0; (glob = settings_nth(&step->settings, "drop-meta", i)); i++)
        if (strcmp(glob, key) == 0)
            return true;
    return false;
}

/* What loaders take the architecture from comes from any operand that has it, and survives a broad
 * --drop-meta. */
static void keep_architecture(const Step *step, ModelNode *result, Family family)
{
    for (const char *const *key = family_traits(family)->metadata; *key; key++) {
        const char *value = NULL;
        for (size_t i = 0; !value && i < step->operand_count; i++)
            if (!step->inputs[i].model->lora)
                value = cJSON_GetStringValue(json_get(step->inputs[i].model->file.metadata, *key));
        if (value && !is_dropped_by_name(step, *key))
            metadata_set(result->essential, *key, value);
    }
}

ModelNode *copy_start(Step *step, const Model *model)
{
    ModelNode *result = step_add_result(step, metadata_inherit(model->file.metadata));
    result->like = model;
    result->has_config = !model->lora;
    result->model.config_path = model->config_path;
    result->model.spelling = model->spelling;
    keep_architecture(step, result, family_first(model->families));
    return result;
}

bool copy_drops(Step *step, const ModelTensor *entry)
{
    bool pruned = (entry->part == PART_EMA || entry->part == PART_OPTIMIZER) &&
                  settings_given(&step->settings, "prune");
    step->actions[ACTION_PRUNED][entry->part] += pruned;
    if (pruned)
        lines_add(&step->pruned, "%s", entry->key);
    return pruned;
}

/* Unlike a LoRA's alphas, DoRA magnitudes and embeddings, whose every error shows in full. */
static bool is_factor(const Model *lora, const ModelTensor *entry)
{
    const LoraMember *member = &lora->lora->members[entry - lora->entries];
    return member->module && member->role <= ROLE_UP_BIAS && entry->tensor->elements > 1;
}

Dtype copy_dtype(const Step *step, const char *key, const Tensor *tensor, Dtype kept)
{
    Dtype dtype = output_dtype(&step->settings, kept);
    const Model *first = step->inputs->model;
    Family family = family_first(first->families);
    if (dtype_size(dtype) >= dtype_size(kept) || first->lora || name_part(key) == PART_TEXT_ENCODER)
        return dtype;
    NeededPrecision needed = family_precision(family, key);
    if (needed == PRECISION_F32 && dtype_size(kept) >= sizeof(float))
        return DTYPE_F32;
    bool spared = (needed != PRECISION_ANY || tensor->rank < 2) && !family_traits(family)->fp8_everywhere;
    return DTYPE_IS_FP8(dtype) && spared ? kept : dtype;
}

bool copy_tensor_as(Step *step, const char *name, const Model *from, const ModelTensor *entry, Dtype kept,
                    Error *error)
{
    const Tensor *tensor = entry->tensor;
    bool castable = dtype_is_computable(tensor->dtype) && dtype_is_computable(kept);
    bool is_setting =
        entry->part == PART_SCHEDULE || entry->part == PART_MARKER || (from->lora && !is_factor(from, entry));
    kept = castable ? kept : tensor->dtype;
    Dtype dtype =
        is_setting ? output_dtype_of_setting(&step->settings, kept) : copy_dtype(step, name, tensor, kept);
    /* BF16 makes neighbouring steps of a noise schedule equal. */
    dtype = entry->part == PART_SCHEDULE && dtype == DTYPE_BF16 ? tensor->dtype : dtype;
    return model_node_add(*step->results, name, tensor, dtype, tensor->value, error);
}

bool copy_tensor(Step *step, const Model *from, const ModelTensor *entry, Error *error)
{
    const Tensor *tensor = entry->tensor;
    if (tensor->elements != CLIP_POSITIONS || !name_is_position_ids(entry->key))
        return copy_tensor_as(step, entry->key, from, entry, tensor->dtype, error);
    int64_t stored[CLIP_POSITIONS];
    if (tensor->dtype == DTYPE_I64 && !tensor_read(&from->file, tensor, 0, stored, sizeof stored, error))
        return false;
    if (tensor->dtype != DTYPE_I64 || memcmp(stored, clip_position_ids, sizeof stored) != 0)
        lines_add(&step->warnings, "repaired position_ids: in %s, %s was not I64 0..76",
                  path_name(from->file.path), tensor->name);
    return model_node_add(*step->results, entry->key, tensor, DTYPE_I64,
                          node_of_memory(step->graph, clip_position_ids, DTYPE_I64, CLIP_POSITIONS), error);
}
