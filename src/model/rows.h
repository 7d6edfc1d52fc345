/* Tensors that hold others' values in another arrangement: joined, cut, swapped, transposed or reshaped. */
#pragma once

#include "family/name_map.h"
#include "graph/node.h"

/* The tensors' rows, one after the other; and a share of one tensor's rows. */
Tensor rows_joined(const Tensor *const *parts, size_t count, Graph *graph);
Tensor rows_shared(const Tensor *whole, RowShare share, Graph *graph);
bool rows_can_be_shared(const Tensor *whole, RowShare share);

/* From rows that go [head][query, key, value][head_rows] to [query, key, value][head][head_rows], or back. */
Tensor rows_regrouped(const Tensor *tensor, unsigned head_rows, bool to_native, Graph *graph);

enum {
    MAX_HEADS = 1024
};

/* From another spelling's arrangement of a tensor to the native one, or back. */
Tensor rows_transformed(const Tensor *tensor, const Arrangement *arrangement, bool to_native, Graph *graph);

/* What the transform comes to for a tensor of that shape, which is on the native side or the other. `weight`
 * is its layer's, and may be NULL. False if it cannot be applied. */
bool rows_settle_transform(Arrangement *arrangement, const Tensor *tensor, const Tensor *weight,
                           bool is_native);
