#include "model/rows.h"

#include "base/memory.h"
#include "graph/leaves.h"
#include "graph/splice.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

/* Without a place in a file. */
static Tensor shaped_like(const Tensor *like)
{
    Tensor tensor = {.name = like->name,
                     .dtype = like->dtype,
                     .rank = like->rank,
                     .value = like->value,
                     .order = like->order,
                     .rank_is_unsure = like->rank_is_unsure};
    memcpy(tensor.shape, like->shape, sizeof tensor.shape);
    return tensor;
}

static Tensor measured(Tensor tensor)
{
    tensor_measure(&tensor);
    assert(tensor.elements == tensor.value->count);
    return tensor;
}

bool rows_can_be_shared(const Tensor *whole, RowShare share)
{
    return dtype_is_computable(whole->dtype) && whole->rank && whole->elements &&
           whole->shape[0] % share.total == 0;
}

Tensor rows_joined(const Tensor *const *parts, size_t count, Graph *graph)
{
    SpliceRun runs[UINT8_MAX];
    assert(count <= COUNT_OF(runs));
    Tensor whole = shaped_like(*parts);
    whole.shape[0] = 0;
    for (size_t i = 0; i < count; i++) {
        runs[i] = (SpliceRun){parts[i]->value, 0, parts[i]->elements};
        whole.shape[0] += parts[i]->shape[0];
        whole.dtype = dtype_holding(whole.dtype, parts[i]->dtype);
    }
    whole.value = node_spliced(graph, runs, count);
    return measured(whole);
}

Tensor rows_shared(const Tensor *whole, RowShare share, Graph *graph)
{
    Tensor part = shaped_like(whole);
    uint64_t run = whole->elements / share.total;
    part.shape[0] = whole->shape[0] / share.total * share.count;
    part.value = node_spliced(graph, &(SpliceRun){whole->value, share.first * run, share.count * run}, 1);
    return measured(part);
}

Tensor rows_regrouped(const Tensor *tensor, unsigned head_rows, bool to_native, Graph *graph)
{
    uint64_t count = tensor->shape[0] / head_rows, length = tensor->elements / count;
    uint64_t inner = to_native ? count / 3 : 3, outer = count / inner;
    SpliceRun *runs = xcalloc(count, sizeof *runs);
    for (uint64_t i = 0; i < count; i++)
        runs[i] = (SpliceRun){tensor->value, (i % inner * outer + i / inner) * length, length};
    Tensor result = shaped_like(tensor);
    result.value = node_spliced(graph, runs, count);
    free(runs);
    return measured(result);
}

bool rows_settle_transform(Arrangement *arrangement, const Tensor *tensor, const Tensor *weight,
                           bool is_native)
{
    const uint64_t *shape = tensor->shape;
    bool applies = true, fits = dtype_is_computable(tensor->dtype) && tensor->elements;
    switch (arrangement->transform) {
    case TRANSFORM_NONE:
        return true;
    case TRANSFORM_SWAPPED_IF_TWO:
        if (!weight || weight->rank != 2)
            return false;
        applies = weight->shape[0] == 2 * weight->shape[1];
        arrangement->transform = TRANSFORM_SWAPPED;
        /* fall through */
    case TRANSFORM_SWAPPED:
        fits = rows_can_be_shared(tensor, (RowShare){0, 1, 2});
        break;
    case TRANSFORM_TRANSPOSED:
        applies = tensor->rank == 2;
        break;
    case TRANSFORM_POINTWISE:
        applies = is_native ? tensor->rank == 4 && shape[2] * shape[3] == 1 : tensor->rank == 2;
        break;
    case TRANSFORM_FLAT:
        applies = is_native ? tensor->rank == 1 : tensor->rank == 2;
        fits &= is_native ? shape[0] % arrangement->flat_rows == 0 : shape[0] == arrangement->flat_rows;
        break;
    }
    if (!applies)
        arrangement->transform = TRANSFORM_NONE;
    return !applies || fits;
}

Tensor rows_transformed(const Tensor *tensor, const Arrangement *arrangement, bool to_native, Graph *graph)
{
    Tensor result = shaped_like(tensor);
    uint64_t half = tensor->elements / 2, *shape = result.shape;
    switch (arrangement->transform) {
    case TRANSFORM_NONE:
        return *tensor;
    case TRANSFORM_SWAPPED:
    case TRANSFORM_SWAPPED_IF_TWO:
        result.value =
            node_spliced(graph, (SpliceRun[]){{tensor->value, half, half}, {tensor->value, 0, half}}, 2);
        break;
    case TRANSFORM_TRANSPOSED:
        shape[0] = tensor->shape[1];
        shape[1] = tensor->shape[0];
        result.value = node_transposed(graph, tensor->value, tensor->shape[0]);
        break;
    case TRANSFORM_POINTWISE:
        result.rank = to_native ? 4 : 2;
        shape[2] = shape[3] = to_native;
        break;
    case TRANSFORM_FLAT:
        result.rank = to_native ? 1 : 2;
        shape[0] = to_native ? tensor->elements : arrangement->flat_rows;
        shape[1] = to_native ? 0 : tensor->elements / arrangement->flat_rows;
        break;
    }
    return measured(result);
}
