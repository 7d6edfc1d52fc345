/* The leaf that gives a quantised tensor's values. */
#pragma once

#include "format/tensor_file.h"
#include "graph/node.h"
#include "tensor/encoding.h"

/* As F32. The packing has passed packing_check(), and is copied; its parts are read with tensor_read(). Like
 * any file's leaf it can be read anywhere and node_file() knows it, but under a computed node its packed
 * bytes go to the back end, which decodes them. */
const Node *node_decoded(Arena *arena, const TensorFile *file, const Packing *packing);

/* Of such a leaf, and NULL for any other node. */
const TensorFile *node_decoded_file(const Node *node);
const Packing *node_decoded_packing(const Node *node);
