/* Checks that models can be merged at all: their kind, and the shapes of their tensors. */
#include "ops/merge/inputs.h"

#include "base/path.h"
#include "base/text.h"

bool merge_check_input(const Model *model, Error *error)
{
    if (model->kind == KIND_LORA)
        return fail(error, "%s is a LoRA, not a checkpoint; blending its factors would not blend its effect",
                    model->file.path);
    return model_check_readable(model, error);
}

static bool differ_only_in_inputs(const Tensor *a, const Tensor *b)
{
    Tensor like = *b;
    like.shape[1] = a->shape[1];
    return a->rank > 1 && a->elements && b->elements && tensor_same_shape(a, &like);
}

static bool is_other_variant(Family family, const ModelTensor *a, const ModelTensor *b)
{
    return family_is_first_layer(family, a->key) && differ_only_in_inputs(a->tensor, b->tensor);
}

static bool shapes_fit(Family family, const ModelTensor *a, const ModelTensor *b)
{
    uint64_t first = a->tensor->shape[1], second = b->tensor->shape[1];
    return tensor_same_shape(a->tensor, b->tensor) ||
           (is_other_variant(family, a, b) && family_widens(family, MIN(first, second), MAX(first, second)));
}

static void explain(Family family, const Model *const models[2], const ModelTensor *const entries[2],
                    Error *error)
{
    const FamilyTraits *traits = family_traits(family);
    char *text = error->message;
    size_t size = sizeof error->message;
    bool pruned = traits->basis && model_find(models[0], traits->basis);
    if (is_other_variant(family, entries[0], entries[1]))
        append(text, size, "; %s",
               traits->is_unet || family == FAMILY_UNKNOWN
                   ? "9 (inpainting) or 8 (pix2pix) input channels merge only with their like or with 4"
                   : "a model with extra inputs merges only with its like or with a plain one");
    else if (traits->basis && pruned != (model_find(models[1], traits->basis) != NULL))
        append(text, size, "; %s is pruned and %s is not, so use two of one kind",
               path_name(models[!pruned]->file.path), path_name(models[pruned]->file.path));
    else if (family != FAMILY_UNKNOWN && entries[0]->part == PART_DENOISER)
        append(text, size, "; they are different sizes or versions of %s", traits->label);
}

bool merge_check_shapes(const Model *const *models, const ModelTensor *const *entries, int count,
                        Error *error)
{
    for (int i = 0; i < count; i++) {
        Family family = family_first(models[i]->families);
        for (int j = i + 1; entries[i] && j < count; j++) {
            if (!entries[j] || shapes_fit(family, entries[i], entries[j]))
                continue;
            error_set(error, ERROR_FAILED, "different shapes: %s in %s, %s in %s, for %.200s",
                      tensor_shape_label(entries[i]->tensor).text, path_name(models[i]->file.path),
                      tensor_shape_label(entries[j]->tensor).text, path_name(models[j]->file.path),
                      entries[i]->key);
            explain(family, (const Model *const[]){models[i], models[j]},
                    (const ModelTensor *const[]){entries[i], entries[j]}, error);
            return false;
        }
    }
    return true;
}
