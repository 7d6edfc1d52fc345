/* ggml drops a shape's leading ones, and holds no more than four axes. Nothing in a GGUF file says so, so the
 * true shapes come from the family's file, and from each layer's bias. */
#include "model/lost_axes.h"

#include "family/detect.h"

#include <string.h>

static void split_first_axis(Tensor *tensor, uint64_t outer)
{
    memmove(tensor->shape + 1, tensor->shape, tensor->rank++ * sizeof *tensor->shape);
    tensor->shape[0] = outer;
    tensor->shape[1] /= outer;
}

/* The number of a layer's outputs, or 0 if it has no bias. */
static uint64_t count_outputs(TensorFile *file, const Tensor *weight)
{
    if (!ends_with(weight->name, ".weight"))
        return 0;
    int stem = (int)(strlen(weight->name) - strlen("weight"));
    const Tensor *bias = tensor_file_find(file, arena_printf(&file->arena, "%.*sbias", stem, weight->name));
    return bias && bias->rank == 1 ? bias->elements : 0;
}

static void restore_shape(TensorFile *file, Family family, Tensor *tensor)
{
    if (tensor->rank > 0 && tensor->rank < 4 && tensor->shape[0] != 1 &&
        (name_is_position_ids(tensor->name) || family_has_leading_one(family, tensor->name))) {
        split_first_axis(tensor, 1);
        return;
    }
    if (tensor->rank != 4 && tensor->rank != 1)
        return;
    /* A transposed convolution has its outputs on the second axis, and is as it should be. */
    uint64_t outputs = count_outputs(file, tensor);
    if (outputs && outputs != tensor->shape[0] && tensor->shape[0] % outputs == 0 &&
        (tensor->rank == 4 ? outputs != tensor->shape[1] : outputs == 1))
        split_first_axis(tensor, outputs);
    else if (tensor->rank == 4 && tensor->shape[2] == 1 && tensor->shape[3] == 1 &&
             family_is_linear(family, tensor->name))
        tensor->rank = 2;
}

void restore_lost_axes(TensorFile *file)
{
    if (file->format != FORMAT_GGUF)
        return;
    Family family = family_first(family_detect(file->tensors, file->count));
    for (Tensor *tensor = file->tensors; tensor < file->tensors + file->count; tensor++)
        restore_shape(file, family, tensor);
}
