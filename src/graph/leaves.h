/* The nodes that deliver values in the host's memory: from files and memory, and others' in a new order. */
#pragma once

#include "format/tensor_file.h"
#include "graph/node.h"

/* A stored tensor. A dtype that is not computed on is delivered as bytes. */
const Node *node_of_file(Arena *arena, const TensorFile *file, const Tensor *tensor);

/* The file of such a node, also after it is respelt; NULL for any other. */
const TensorFile *node_file(const Node *node);

/* For any dtype that dtype_decode() knows: those that are not computed on come as F64. */
const Node *node_of_numbers(Graph *graph, const Tensor *tensor);

/* Shaped like a tensor, from memory that outlives the graph; or with NULL, zeros. */
const Node *node_of_memory(Graph *graph, const void *values, Dtype dtype, uint64_t count);

/* Which of a tensor's values are meant: those from `first` on or, given a `run`, that many from every
 * `stride`, such as some of each row's columns. */
typedef struct {
    uint64_t first, run, stride;
} Window;

const Node *node_window(Graph *graph, const Node *input, Window window, uint64_t count);

/* The first `count` of those values as floats, without a node. */
bool node_read_window(const Node *node, Window window, size_t count, float *out, Error *error);

/* The input as if it had been written and opened again: it is computed apart from what reads it. */
const Node *node_like_file(Graph *graph, const Node *input);

/* Each of `rows` rows is a row of `left` and then one of `right`. */
const Node *node_join_columns(Graph *graph, const Node *left, const Node *right, uint64_t rows);

/* A matrix of that many rows, column by column. */
const Node *node_transposed(Graph *graph, const Node *input, uint64_t rows);

enum {
    MAX_SECTIONS = 3
};

/* An axis has `sections` equal sections of `units`, and each step along it is `inner` values. The orders say
 * which unit comes in each place, and may be filled in by an analysis. */
typedef struct {
    const uint32_t *orders[MAX_SECTIONS];
    uint64_t sections, units, inner;
} Reorder;

const Node *node_reordered(Graph *graph, const Node *input, const Reorder *reorder);

/* Each of the `count` factors multiplies a run of the values, in turn and then from the first again. They may
 * be filled in by an analysis. */
const Node *node_multiplied(Graph *graph, const Node *input, const double *factors, uint64_t count,
                            uint64_t run);

enum {
    LEAF_STAGGER = 64
};

/* On Zen 3 the kernel copies four times slower to an address that, within the page, lies just past the
 * source's. That depends on the headers' sizes, so it would slow a whole job. This moves a buffer's slot on
 * by LEAF_STAGGER bytes where that would happen. */
size_t leaf_stagger(const Node *leaf, uint64_t first, size_t slot);
