#include "model/quantised.h"

#include "base/text.h"

#include <string.h>

/* By the last part of a tensor's name. */
static const struct {
    const char *mark, *format;
} others[] = {
    {"absmax", "bitsandbytes NF4 or FP4"},
    {"quant_map", "bitsandbytes NF4 or FP4"},
    {"SCB", "bitsandbytes INT8"},
    {"wscales", "SVDQuant (Nunchaku)"},
    {"qzeros", "GPTQ or AWQ"},
    {"weight_scale_2", "NVFP4"},
    {"weight_scale_inv", "FP8 scaled in tiles"},
    {"_scale", "quanto"},
    {"W_q", "HQQ"},
    {"weight_packed", "compressed-tensors"},
    {"qweight", "GPTQ, AWQ or SVDQuant"},
};

static const char *last_part(const char *name)
{
    const char *dot = strrchr(name, '.');
    return dot ? dot + 1 : name;
}

static bool scale_fits(const Tensor *scale, const Tensor *weight)
{
    if (!dtype_is_computed(scale->dtype) || DTYPE_IS_FP8(scale->dtype) || scale->elements == 0)
        return false;
    return scale->elements == 1 ||
           (weight->rank && scale->shape[0] == weight->shape[0] && weight->elements % scale->elements == 0);
}

static bool link_scale(Model *model, const Tensor *scale)
{
    Arena *arena = &model->file.arena;
    const char *name =
        arena_printf(arena, "%.*sweight", (int)(last_part(scale->name) - scale->name), scale->name);
    if (!name)
        return false;
    Tensor *weight = (Tensor *)tensor_file_find(&model->file, name);
    if (weight && dtype_is_computed(weight->dtype) && !weight->scale && scale_fits(scale, weight))
        weight->scale = scale;
    else if (weight && !model->unreadable)
        return (model->unreadable =
                    arena_printf(arena, "%s with %s scales of shape %s", dtype_name(weight->dtype),
                                 dtype_name(scale->dtype), tensor_shape_label(scale).text)) != NULL;
    return true;
}

static bool has_narrow_weights(const Model *model)
{
    for (size_t i = 0; i < model->count; i++) {
        Dtype dtype = model->file.tensors[i].dtype;
        if (dtype != DTYPE_BOOL && (dtype_bits(dtype) <= 8 || dtype == DTYPE_I32 || dtype == DTYPE_U32))
            return true;
    }
    return false;
}

bool quantised_link(Model *model)
{
    if (!has_narrow_weights(model) && !model_find(model, DENOISER_PREFIX "scaled_fp8") &&
        !model_find(model, "scaled_fp8"))
        return true;
    for (size_t kind = 0; !model->unreadable && kind < COUNT_OF(others); kind++)
        for (size_t i = 0; i < model->count; i++)
            if (strcmp(last_part(model->entries[i].key), others[kind].mark) == 0)
                model->unreadable = others[kind].format;
    uint64_t bytes[DTYPE_COUNT] = {0};
    for (Entry *entry = model->entries; entry < model->entries + model->count; entry++) {
        const char *part = last_part(entry->key);
        bytes[entry->tensor->dtype] +=
            entry->part == PART_DENOISER || model->families == FITS_UNKNOWN ? entry->tensor->bytes : 0;
        bool is_scale = equals_any(part, LIST("scale_weight", "weight_scale"));
        if (is_scale && !link_scale(model, entry->tensor))
            return false;
        if (is_scale || equals_any(part, LIST("scaled_fp8", "scale_input", "input_scale", "comfy_quant")))
            entry->part = PART_SCALE;
    }
    model->unscaled = bytes[DTYPE_F16] > bytes[DTYPE_BF16] ? DTYPE_F16 : DTYPE_BF16;
    return true;
}
