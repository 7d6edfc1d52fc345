/* A tensor's size and shape. */
#include "tensor/tensor.h"

#include "base/text.h"

#include <inttypes.h>
#include <string.h>

bool tensor_measure(Tensor *tensor)
{
    uint64_t elements = 1, bits;
    for (unsigned axis = 0; axis < tensor->rank; axis++)
        if (__builtin_mul_overflow(elements, tensor->shape[axis], &elements))
            return false;
    if (__builtin_mul_overflow(elements, dtype_bits(tensor->dtype), &bits) || bits % 8)
        return false;
    tensor->elements = elements;
    tensor->bytes = bits / 8;
    return true;
}

bool tensor_same_shape(const Tensor *a, const Tensor *b)
{
    return a->rank == b->rank && memcmp(a->shape, b->shape, a->rank * sizeof a->shape[0]) == 0;
}

ShapeLabel tensor_shape_label(const Tensor *tensor)
{
    if (tensor->rank == 0)
        return (ShapeLabel){"scalar"};
    ShapeLabel label = {""};
    for (unsigned axis = 0; axis < tensor->rank; axis++)
        append(label.text, sizeof label.text, "%s%" PRIu64, axis ? "x" : "", tensor->shape[axis]);
    return label;
}
