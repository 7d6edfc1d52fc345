#include "graph/leaves.h"

#include "compute/cpu.h"
#include "compute/element.h"
#include "graph/decode.h"
#include "graph/splice.h"

#include <stdlib.h>
#include <string.h>

enum {
    PIECE = 8192,
    TRANSPOSED_RUN = 512
};

/* Each factor is for a run of the values, of which `first` is the place of the first. */
static void multiply_runs(View in, View out, uint64_t first, size_t count, uint64_t run,
                          const double *factors, uint64_t factor_count)
{
    for (size_t done = 0, piece; done < count; done += piece) {
        piece = MIN(count - done, run - (first + done) % run);
        cpu_fastest_kernels()->combine(&(Combine){piece, 1, .in = {view_from(in, done)},
                                                  .out = view_from(out, done),
                                                  .weight = {factors[(first + done) / run % factor_count]}},
                                       0, &(NonFiniteCounts){0});
    }
}

typedef struct {
    Node node;
    const TensorFile *file;
    const Tensor *tensor;
} FileNode;

static bool read_file(const Node *node, uint64_t first, size_t count, void *out, Error *error)
{
    const FileNode *own = (const FileNode *)node;
    size_t size = dtype_size(node->dtype);
    return tensor_read(own->file, own->tensor, first * size, out, count * size, error);
}

static const NodeType file_type = {.read = read_file};

const Node *node_of_file(Arena *arena, const TensorFile *file, const Tensor *tensor)
{
    bool computable = dtype_is_computable(tensor->dtype);
    FileNode own = {{.type = &file_type,
                     .count = computable ? tensor->elements : tensor->bytes,
                     .dtype = computable ? tensor->dtype : DTYPE_U8,
                     .stored = true},
                    file,
                    tensor};
    return arena_copy(arena, &own, sizeof own);
}

static const FileNode *as_file_node(const Node *node)
{
    return node->type == &file_type ? (const FileNode *)node : NULL;
}

const TensorFile *node_file(const Node *node)
{
    if (node_decoded_file(node))
        return node_decoded_file(node);
    return as_file_node(node) ? as_file_node(node)->file : node->graph ? node->graph->file : NULL;
}

size_t leaf_stagger(const Node *leaf, uint64_t first, size_t slot)
{
    if (leaf->type->read_packed)
        return slot;
    const SpliceRun *run = splice_runs(leaf);
    for (; run && first >= run->count; run++)
        first -= run->count;
    const FileNode *stored = as_file_node(run ? run->source : leaf);
    uint64_t offset = stored ? stored->tensor->offset : 0;
    first += run ? run->first : 0;
    size_t distance = (slot - (offset + first * dtype_size(leaf->dtype))) % 4096;
    return distance > 0 && distance < LEAF_STAGGER ? slot + LEAF_STAGGER : slot;
}

typedef struct {
    Node node;
    Dtype stored;
} NumbersNode;

/* Bytes go through a table, since quantised models have billions of them. */
static bool read_numbers(const Node *node, uint64_t first, size_t count, void *out, Error *error)
{
    Dtype dtype = ((const NumbersNode *)node)->stored;
    size_t size = dtype_size(dtype);
    char *raw = (char *)out + count * (sizeof(double) - size);
    if (!node_read(node->inputs[0], first * size, count * size, raw, error))
        return false;
    double table[256];
    for (uint64_t bits = 0; size == 1 && bits < COUNT_OF(table); bits++)
        dtype_decode(dtype, bits, &table[bits]);
    for (size_t i = 0; i < count; i++) {
        uint64_t bits = (unsigned char)raw[i * size];
        double value = size == 1 ? table[bits] : 0;
        if (size > 1)
            dtype_decode(dtype, *(uint64_t *)memcpy(&bits, raw + i * size, size), &value);
        memcpy((char *)out + i * sizeof value, &value, sizeof value);
    }
    return true;
}

const Node *node_of_numbers(Graph *graph, const Tensor *tensor)
{
    static const NodeType type = {.read = read_numbers};
    if (dtype_is_computable(tensor->dtype))
        return tensor->value;
    NumbersNode *own = node_new(graph, &type, sizeof *own, &tensor->value, 1);
    own->node.count = tensor->elements;
    own->node.dtype = DTYPE_F64;
    own->stored = tensor->dtype;
    return &own->node;
}

typedef struct {
    Node node;
    const char *values;
} MemoryNode;

static bool read_memory(const Node *node, uint64_t first, size_t count, void *out, Error *error)
{
    (void)error;
    const char *values = ((const MemoryNode *)node)->values;
    size_t size = dtype_size(node->dtype);
    if (values)
        memcpy(out, values + first * size, count * size);
    else
        memset(out, 0, count * size);
    return true;
}

const Node *node_of_memory(Graph *graph, const void *values, Dtype dtype, uint64_t count)
{
    static const NodeType type = {.read = read_memory};
    MemoryNode *own = node_new(graph, &type, sizeof *own, NULL, 0);
    own->node.count = dtype_is_computable(dtype) ? count : count * dtype_size(dtype);
    own->node.dtype = dtype_is_computable(dtype) ? dtype : DTYPE_U8;
    own->node.stored = true;
    own->values = values;
    return &own->node;
}

/* A node that delivers its input's values in another order. */
static void *rearrangement_of(Graph *graph, const NodeType *type, size_t size, const Node *input)
{
    Node *node = node_new(graph, type, size, &input, 1);
    node->stored = input->stored;
    return node;
}

typedef struct {
    Node node;
    Window window;
} WindowNode;

static bool read_through(const Node *input, Window window, uint64_t first, size_t count, View out,
                         Error *error)
{
    uint64_t run = window.run ? window.run : UINT64_MAX;
    for (size_t done = 0, piece; done < count; done += piece) {
        uint64_t index = first + done;
        piece = MIN(count - done, run - index % run);
        if (!node_read_as(input, window.first + index / run * window.stride + index % run, piece,
                          view_from(out, done), error))
            return false;
    }
    return true;
}

static bool read_window(const Node *node, uint64_t first, size_t count, void *out, Error *error)
{
    return read_through(node->inputs[0], ((const WindowNode *)node)->window, first, count,
                        (View){out, node->dtype}, error);
}

const Node *node_window(Graph *graph, const Node *input, Window window, uint64_t count)
{
    static const NodeType type = {.read = read_window};
    if (count == input->count)
        return input;
    WindowNode *own = rearrangement_of(graph, &type, sizeof *own, input);
    own->node.count = count;
    own->window = window;
    return &own->node;
}

bool node_read_window(const Node *node, Window window, size_t count, float *out, Error *error)
{
    return read_through(node, window, 0, count, (View){out, DTYPE_F32}, error);
}

static bool read_input(const Node *node, uint64_t first, size_t count, void *out, Error *error)
{
    return node_read(node->inputs[0], first, count, out, error);
}

const Node *node_like_file(Graph *graph, const Node *input)
{
    static const NodeType type = {.read = read_input};
    Node *node = node_new(graph, &type, sizeof *node, &input, 1);
    node->stored = true;
    node->changed = false;
    return node;
}

/* A node over a matrix. */
typedef struct {
    Node node;
    uint64_t rows;
} MatrixNode;

static bool read_joined(const Node *node, uint64_t first, size_t count, void *out, Error *error)
{
    uint64_t rows = ((const MatrixNode *)node)->rows, width = node->count / rows;
    uint64_t widths[] = {node->inputs[0]->count / rows, node->inputs[1]->count / rows};
    for (size_t done = 0, piece; done < count; done += piece) {
        uint64_t row = (first + done) / width, column = (first + done) % width;
        bool right = column >= widths[0];
        column -= right ? widths[0] : 0;
        piece = MIN(count - done, widths[right] - column);
        if (!node_read_as(node->inputs[right], row * widths[right] + column, piece,
                          view_from((View){out, node->dtype}, done), error))
            return false;
    }
    return true;
}

const Node *node_join_columns(Graph *graph, const Node *left, const Node *right, uint64_t rows)
{
    static const NodeType type = {.read = read_joined};
    MatrixNode *own = node_new(graph, &type, sizeof *own, (const Node *[]){left, right}, 2);
    own->node.count += right->count;
    if (left->dtype != right->dtype)
        own->node.dtype = left->dtype == DTYPE_F64 || right->dtype == DTYPE_F64 ? DTYPE_F64 : DTYPE_F32;
    own->node.stored = left->stored && right->stored;
    own->rows = rows;
    return &own->node;
}

/* Each of the input's rows gives one value to each row that is asked for. */
static bool read_transposed(const Node *node, uint64_t first, size_t count, void *out, Error *error)
{
    uint64_t rows = ((const MatrixNode *)node)->rows;
    size_t size = dtype_size(node->dtype);
    double run[TRANSPOSED_RUN];
    for (size_t start = 0; start < MIN(count, rows); start++) {
        for (size_t at = start; at < count;) {
            size_t length = MIN((count - at + rows - 1) / rows, TRANSPOSED_RUN);
            uint64_t row = (first + at) % rows, column = (first + at) / rows;
            if (!node_read(node->inputs[0], row * (node->count / rows) + column, length, run, error))
                return false;
            for (size_t i = 0; i < length; i++, at += rows)
                memcpy((char *)out + at * size, (char *)run + i * size, size);
        }
    }
    return true;
}

const Node *node_transposed(Graph *graph, const Node *input, uint64_t rows)
{
    static const NodeType type = {.read = read_transposed};
    if (input->type == &type && ((const MatrixNode *)input)->rows * rows == input->count)
        return input->inputs[0];
    MatrixNode *own = rearrangement_of(graph, &type, sizeof *own, input);
    own->rows = rows;
    return &own->node;
}

typedef struct {
    Node node;
    const Reorder *reorder;
} ReorderedNode;

static uint64_t origin_of(const Reorder *reorder, uint64_t place)
{
    uint64_t section = place / reorder->units;
    return section * reorder->units + reorder->orders[section][place % reorder->units];
}

/* Along the first axis, each run of units that stay together is one read. */
static bool read_reordered_rows(const Node *node, uint64_t first, size_t count, void *out, Error *error)
{
    const Reorder *reorder = ((const ReorderedNode *)node)->reorder;
    char *next_value = out;
    for (size_t piece; count; first += piece, count -= piece, next_value += piece * dtype_size(node->dtype)) {
        uint64_t place = first / reorder->inner, origin = origin_of(reorder, place);
        piece = reorder->inner - first % reorder->inner;
        for (uint64_t next = 1; piece < count && origin_of(reorder, place + next) == origin + next; next++)
            piece += reorder->inner;
        piece = MIN(piece, count);
        if (!node_read(node->inputs[0], origin * reorder->inner + first % reorder->inner, piece, next_value,
                       error))
            return false;
    }
    return true;
}

static ALWAYS_INLINE void shuffle_row(const Reorder *reorder, size_t unit_bytes, const char *row, char *out)
{
    for (uint64_t section = 0; section < reorder->sections; section++, row += reorder->units * unit_bytes)
        for (uint64_t place = 0; place < reorder->units; place++)
            out = mempcpy(out, row + reorder->orders[section][place] * unit_bytes, unit_bytes);
}

/* Along a later one, whole rows are read and then shuffled. */
static bool read_reordered_columns(const Node *node, uint64_t first, size_t count, void *out, Error *error)
{
    const Reorder *reorder = ((const ReorderedNode *)node)->reorder;
    size_t size = dtype_size(node->dtype), length = reorder->sections * reorder->units * reorder->inner;
    char *row = malloc(2 * length * size);
    bool ok = row || fail_memory(error);
    for (size_t piece; ok && count; first += piece, count -= piece) {
        piece = MIN(count, length - first % length);
        if (!(ok = node_read(node->inputs[0], first - first % length, length, row, error)))
            break;
        if (reorder->inner * size == sizeof(uint16_t))
            shuffle_row(reorder, sizeof(uint16_t), row, row + length * size);
        else
            shuffle_row(reorder, reorder->inner * size, row, row + length * size);
        out = mempcpy(out, row + (length + first % length) * size, piece * size);
    }
    free(row);
    return ok;
}

const Node *node_reordered(Graph *graph, const Node *input, const Reorder *reorder)
{
    static const NodeType by_rows = {.read = read_reordered_rows},
                          by_columns = {.read = read_reordered_columns};
    bool rows = reorder->sections * reorder->units * reorder->inner == input->count;
    ReorderedNode *own = rearrangement_of(graph, rows ? &by_rows : &by_columns, sizeof *own, input);
    own->reorder = reorder;
    return &own->node;
}

typedef struct {
    Node node;
    const double *factors;
    uint64_t factor_count, run;
} MultipliedNode;

static bool read_multiplied(const Node *node, uint64_t first, size_t count, void *out, Error *error)
{
    const MultipliedNode *own = (const MultipliedNode *)node;
    double plain[PIECE];
    for (size_t done = 0, piece; done < count; done += piece) {
        piece = MIN(count - done, PIECE);
        if (!node_read(node->inputs[0], first + done, piece, plain, error))
            return false;
        multiply_runs((View){plain, node->inputs[0]->dtype}, view_from((View){out, node->dtype}, done),
                      first + done, piece, own->run, own->factors, own->factor_count);
    }
    return true;
}

const Node *node_multiplied(Graph *graph, const Node *input, const double *factors, uint64_t count,
                            uint64_t run)
{
    static const NodeType type = {.read = read_multiplied};
    MultipliedNode *own = node_new(graph, &type, sizeof *own, &input, 1);
    *own = (MultipliedNode){own->node, factors, count, run};
    own->node.dtype = input->dtype == DTYPE_F64 ? DTYPE_F64 : DTYPE_F32;
    return &own->node;
}
