/* A node is a lazy tensor: it says how to get any range of its values, and holds none. Operations join nodes
 * into a graph, which is evaluated a chunk at a time. A node does not change once another has it as an input.
 */
#pragma once

#include "base/arena.h"
#include "compute/backend.h"

/* How much of its tensor a node must see. */
typedef enum {
    ACCESS_CHUNK,    /* any range, in any order, on any worker */
    ACCESS_TWO_PASS, /* measure() on every chunk in order, then run() on every chunk in order */
    ACCESS_WHOLE,    /* all of it as one chunk, which may have to wait for memory */
} Access;

/* What a node measured of its own work on a tensor. But for the zeros, these are sums of squares. */
typedef struct {
    double before, change, rounding;
    uint64_t zeros;
    double encoded, encoding_error; /* of the values that were quantised, and of what that changed */
} ChangeStats;

static inline void change_stats_add(ChangeStats *sum, const ChangeStats *more)
{
    sum->before += more->before;
    sum->change += more->change;
    sum->rounding += more->rounding;
    sum->zeros += more->zeros;
    sum->encoded += more->encoded;
    sum->encoding_error += more->encoding_error;
}

/* The range of a tensor that one worker has in hand. An estimate may give any node a sample as its one chunk,
 * whatever its access. */
typedef struct {
    const Backend *backend;
    Lane *lane;
    uint64_t first;
    size_t count;
    View target;  /* where the node writes, in whatever dtype is wanted next, so that there is one rounding */
    bool counted; /* the target is in a stored dtype, so the kernel that writes it counts NaN and Inf */
    bool last;    /* nothing but rounding lies between the node and an output, so its stats are wanted */
    bool sampled; /* it holds runs from all over the tensor, and not the range from `first` on */
    void *state;  /* the node's own `state_size` bytes, zeroed before measure() */
    char *scratch;           /* in the back end's memory, as much as the node asks for */
    struct Algebra *algebra; /* the worker's, on the same lane */
    ChangeStats *stats;      /* to be added to */
    /* For measure(): the values of all the pass's chunks, a flag by which it asks for one more pass, and
     * memory that lasts as long as its state. */
    uint64_t total;
    bool *again;
    Arena *arena;
    struct Evaluator *evaluator;
    const struct Instruction *instruction;
} Chunk;

/* An input's values over the chunk's range, in the back end's memory. A file is read on first use, once for
 * all the nodes that use it, and not at all if none asks. */
bool chunk_input(const Chunk *chunk, size_t index, View *view, Error *error);
bool chunk_inputs(const Chunk *chunk, size_t count, View *views, Error *error); /* the first few */

static inline View view_from(View view, size_t first)
{
    return (View){(char *)view.data + first * dtype_size(view.dtype), view.dtype};
}

typedef struct Node Node;

/* What a node does to stored weights, for the choice of rounding. */
typedef enum {
    CHANGE_NONE,   /* it selects or scales values, or makes new ones */
    CHANGE_PASSES, /* it keeps or zeroes the values of its first input */
    CHANGE_BLENDS, /* its result may lie very near one of its inputs */
    CHANGE_ADDS,   /* it adds something small to its first input */
} ChangeKind;

/* A leaf has `read`, and delivers values in the host's memory; if it has inputs, it gets their values from
 * node_read(). Any other node has `run`, and computes on the back end from chunk_input(). */
typedef struct {
    bool (*read)(const Node *node, uint64_t first, size_t count, void *out,
                 Error *error); /* by many threads */
    bool (*run)(const Node *node, const Chunk *chunk, Error *error);
    /* Optional, for a leaf that is stored packed: reads a range's bytes into the node's spare memory at
     * `host`, and says how to decode them from `device`. `size` stays 0 for a range that only read() can
     * give. */
    bool (*read_packed)(const Node *node, uint64_t first, size_t count, char *host, const char *device,
                        Decode *step, size_t *size, Error *error);
    size_t (*result_bytes)(const Node *node,
                           size_t count); /* optional, where its result is not plain values */
    Access access;
    bool (*measure)(const Node *node, const Chunk *chunk, Error *error);
    uint32_t repeats; /* for the report: how often measure() usually asks for one more pass */
    size_t state_size;
    size_t (*scratch)(const Node *node, const Backend *backend); /* optional, for ACCESS_WHOLE: its bytes */
    ChangeKind change;
    /* Optional: whether a range of its values is that of its first input. */
    bool (*leaves_alone)(const Node *node, uint64_t first, uint64_t count);
    bool rounds;          /* to a form in which values are stored */
    unsigned needs;       /* libraries */
    size_t memory_budget; /* that a job with such a node may use; 0 for the default */
    double nanoseconds;   /* for choosing a device: what a value costs one core beyond a weighted sum */
} NodeType;

/* The first member of a struct that holds the node's parameters. */
struct Node {
    const NodeType *type;
    struct Graph *graph; /* NULL for a file's tensor */
    const Node *const *inputs;
    size_t input_count;
    uint64_t count;
    uint64_t row;      /* if not 0, it works on whole rows of this many values */
    uint64_t tile;     /* if not 0, a multiple of `row` that it should be given at once */
    size_t state_size; /* this and the next start as the type's */
    double nanoseconds;
    const Packing *quantised; /* how the values that it delivers were quantised, or NULL */
    uint32_t spare;           /* bytes for each value that its slot has after them, for its own use */
    Dtype dtype;  /* a computed node's is F32, or F64 if an input's is. U8 stands for any that kernels lack */
    bool stored;  /* its values are a file's own, so a NaN in them is not the job's doing */
    bool changed; /* it holds a change to stored weights that has not been rounded yet */
    bool coarse;  /* it depends on a node that is computed a tile or a whole tensor at a time */
};

static inline size_t node_result_bytes(const Node *node, size_t count, Dtype dtype)
{
    return node->type->result_bytes ? node->type->result_bytes(node, count) : count * dtype_size(dtype);
}

enum {
    WHOLE_TENSORS_BUDGET = 1340 << 20
};

/* Owns nodes. A zeroed Graph is empty. It must not be moved once it has any. */
typedef struct Graph {
    Arena arena;
    unsigned needs; /* this and the next sum up its nodes' types */
    size_t memory_budget;
    const struct TensorFile *file; /* if its nodes only rearrange the tensors of a file, and last as long */
    struct ThreadCache *_Atomic cache; /* of node_read() */
} Graph;

/* Returns `size` zeroed bytes that start with a Node. It has as many values as its first input, if any; and
 * a leaf has that one's dtype too. */
void *node_new(Graph *graph, const NodeType *type, size_t size, const Node *const *inputs,
               size_t input_count);

/* Any range of any node, in the node's dtype. What has to be computed is computed on the CPU. */
bool node_read(const Node *node, uint64_t first, size_t count, void *out, Error *error);

/* The same in another dtype. */
bool node_read_as(const Node *node, uint64_t first, size_t count, View out, Error *error);

/* Reads `runs` evenly spread runs of `length` values as floats. They must fit without overlap. */
bool node_sample(const Node *node, size_t runs, size_t length, float *out, Error *error);

/* Drops what node_read() has kept, since an analysis may have changed it. No other thread may be reading. */
void graph_clear_cache(Graph *graph);
void graph_free(Graph *graph);
