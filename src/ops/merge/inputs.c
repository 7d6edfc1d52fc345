/* Checks that models can be merged at all: their kind, and the shapes of their tensors. */
#include "ops/merge/inputs.h"

#include "base/path.h"

bool merge_check_input(const Model *model, Error *error)
{
    if (model->kind == KIND_LORA)
        return fail(error, "%s is a LoRA, not a checkpoint; blending its factors would not blend its effect",
                    model->file.path);
    return model_check_readable(model, error);
}

static bool is_widened(const Tensor *plain, const Tensor *wide)
{
    if (wide->rank != 4 || (wide->shape[1] != PIX2PIX_CHANNELS && wide->shape[1] != INPAINTING_CHANNELS))
        return false;
    Tensor narrowed = *wide;
    narrowed.shape[1] = PLAIN_CHANNELS;
    return tensor_same_shape(plain, &narrowed);
}

static bool shapes_fit(const ModelTensor *a, const ModelTensor *b)
{
    return tensor_same_shape(a->tensor, b->tensor) ||
           (name_is_first_convolution(a->key) &&
            (is_widened(a->tensor, b->tensor) || is_widened(b->tensor, a->tensor)));
}

bool merge_check_shapes(const Model *const *models, const ModelTensor *const *entries, int count,
                        Error *error)
{
    for (int i = 0; i < count; i++) {
        for (int j = i + 1; entries[i] && j < count; j++) {
            if (!entries[j] || shapes_fit(entries[i], entries[j]))
                continue;
            return fail(
                error, "different shapes: %s in %s, %s in %s, for %.200s%s",
                tensor_shape_label(entries[i]->tensor).text, path_name(models[i]->file.path),
                tensor_shape_label(entries[j]->tensor).text, path_name(models[j]->file.path), entries[i]->key,
                name_is_first_convolution(entries[i]->key)
                    ? "; 9 (inpainting) or 8 (pix2pix) input channels merge only with their like or with 4"
                    : "");
        }
    }
    return true;
}
