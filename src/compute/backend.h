/* The table that every back end fills: portable C, AVX2, and the CUDA module, which compiles this too.
 * Operations are written once above it, and never learn which one they run on. */
#pragma once

#include "base/error.h"
#include "format/dtype.h"

#include <stddef.h>
#include <stdint.h>

/* Raise it with any change to this file's types, so that a stale module is refused. */
enum {
    BACKEND_ABI = 3,
    MAX_TERMS = 3,
    MAX_COMPARED = 4,
    MAX_PAIRS = MAX_COMPARED * (MAX_COMPARED - 1) / 2
};
#define BACKEND_MODULE_SYMBOL "sdbench_backend"

/* Elements of a computed dtype in the back end's memory. */
typedef struct {
    void *data;
    Dtype dtype;
} View;

/* Memory that a back end owns: files are read into `host`, kernels work on `device`. On the CPU they are
 * the same. */
typedef struct {
    char *host, *device;
    size_t size;
} Buffer;

/* What was written that is not finite. An overflow is an infinity made from finite inputs. */
typedef struct {
    uint64_t nan, inf, overflow;
} Tally;

static inline void tally_add(Tally *sum, const Tally *more)
{
    sum->nan += more->nan;
    sum->inf += more->inf;
    sum->overflow += more->overflow;
}

/* out = w0 x0 + w1 x1 + w2 x2, as far as `terms` goes, rounded to out's dtype. One term of weight 1 is a
 * cast. With `difference` the last term is subtracted from the one before it instead, ahead of the
 * weighting, so that equal inputs cancel exactly. */
typedef struct {
    size_t count;
    int terms;
    bool difference;
    View in[MAX_TERMS], out;
    double weight[MAX_TERMS];
    bool tallied;
} Combine;

/* out = value, limited to the interval between the bounds. A NaN bound sets no limit. */
typedef struct {
    size_t count;
    View value, bound[2], out;
    bool tallied;
} Clip;

/* Sums over the elements of one input, or of several side by side. */
typedef struct {
    size_t count;
    int inputs;
    View in[MAX_COMPARED];
} Reduce;

/* The place of a pair of inputs in a list. */
#define PAIR(lower, higher) ((higher) * ((higher)-1) / 2 + (lower))
#define EITHER_PAIR(a, b) PAIR(LESSER(a, b), GREATER(a, b))

/* The squares of each input and of each pair's difference, over the places where all are finite. */
typedef struct {
    double squares[MAX_COMPARED], between[MAX_PAIRS];
    uint64_t skipped;
} Distances;

/* Of the `count` finite values. `sum` and `squares` are of their distances from the pivot, which is one of
 * them, so that their spread does not drown in their mean. */
typedef struct {
    uint64_t count, zeros, nan, inf;
    double pivot, sum, squares, least, most;
} Moments;

/* Doubles in the back end's memory, by rows that start `stride` elements apart. */
typedef struct {
    const double *data;
    size_t stride;
    bool transposed; /* the operand is the transpose of what is stored */
} Operand;

static inline double operand_at(Operand operand, size_t row, size_t column)
{
    return operand.data[operand.transposed ? column * operand.stride + row : row * operand.stride + column];
}

/* out [rows x columns] = a [rows x depth] times b [depth x columns]. Every size is positive and fits an int.
 * Back ends sum in different orders, so they agree only within rounding. */
typedef struct {
    size_t rows, columns, depth;
    Operand a, b;
    double *out;
} Product;

/* One worker's queue of steps. They run in order, perhaps later, and report failure in finish(). */
typedef struct Lane Lane;

typedef struct {
    char name[128];
    uint64_t memory_free, memory_total; /* 0 on the CPU */
} DeviceInfo;

typedef struct {
    unsigned abi;
    size_t chunk_bytes;     /* of output per step: to fit the cache, or to make a launch worth while */
    unsigned default_lanes; /* even on fewer processors, so that transfers and kernels overlap */

    /* Fails, saying why, if device `index` cannot be used. */
    bool (*probe)(int index, DeviceInfo *info, Error *error);

    /* A lane stays on the thread that opened it. */
    Lane *(*lane_open)(int index, Error *error);
    void (*lane_close)(Lane *lane);
    bool (*buffer_alloc)(Lane *lane, size_t size, Buffer *buffer, Error *error);
    void (*buffer_free)(Lane *lane, Buffer *buffer);

    void (*upload)(Lane *lane, const Buffer *buffer, size_t offset, size_t size);
    void (*download)(Lane *lane, const Buffer *buffer, size_t offset, size_t size);
    void (*combine)(Lane *lane, const Combine *step);
    void (*clip)(Lane *lane, const Clip *step);

    /* Fails at once if the library that multiplies cannot be loaded. */
    bool (*multiply)(Lane *lane, const Product *step, Error *error);

    /* These wait, and add to the sums. */
    bool (*compare)(Lane *lane, const Reduce *step, Distances *sums, Error *error);
    bool (*describe)(Lane *lane, const Reduce *step, Moments *sums, Error *error);

    /* Waits for the steps so far, and adds what the tallied ones wrote to `tally`. */
    bool (*finish)(Lane *lane, Tally *tally, Error *error);
} Backend;
