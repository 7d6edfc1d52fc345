/* The node that quantises a tensor for an output. */
#pragma once

#include "graph/rounding.h"
#include "tensor/encoding.h"

/* The value of the output's tensor that holds the codes. Its `count` is still that of the input's values,
 * which should not have been rounded. The packing comes from packing_new() or packing_rewritten(), and is
 * copied. `codebook` is NF4's 16 values, and else NULL. `rounding` and `name` are as for node_round().
 *
 * The write leaves the error in that tensor's ChangeStats, as `encoded` and `encoding_error`. */
const Node *node_encoded(Graph *graph, const Node *input, const Packing *packing, const Node *codebook,
                         Rounding *rounding, const char *name);

/* The value of a tensor of the same output that holds one of its other parts. It has no values of its own,
 * since it is written along with the codes. */
const Node *node_encoded_part(Graph *graph, const Node *encoded, PackedPart part);

/* The packing of a node from node_encoded(), and NULL for any other. */
const Packing *node_encoded_packing(const Node *node);

/* The values that would be read back, as F32: for a step that stands for a quantised file. */
const Node *node_read_back(Graph *graph, const Node *encoded);

/* For the write loop: the node whose part this is, and NULL for any other node. */
const Node *node_part_of(const Node *node, PackedPart *part);

typedef struct PartWriter {
    bool (*write)(struct PartWriter *writer, PackedPart part, uint64_t offset, const void *bytes, size_t size,
                  Error *error);
} PartWriter;

/* Hands a chunk's result to the writer in the form in which each part is stored. It may change the result. */
bool encoded_store(const Node *node, void *state, uint64_t first, size_t count, char *result,
                   PartWriter *writer, Error *error);

/* The first bytes that the output would hold for such a node or one of its parts, computed on the CPU. */
bool node_encoded_start(const Node *node, void *out, size_t size, Error *error);

/* Encodes a sample of the input on the CPU, rounding to nearest, and adds the tensor's estimated `encoded`
 * and `encoding_error` to the stats. The sample is a few runs of whole scales, about `values` in all. */
bool encoding_estimate(const Node *input, const Packing *packing, size_t values, ChangeStats *stats,
                       Error *error);
