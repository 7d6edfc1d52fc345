/* A stage is one step between a flow's sources and a sink, written once for every back end. */
#pragma once

#include "compute/backend.h"

/* How much of its flow a stage must see. */
typedef enum {
    REACH_CHUNK,      /* any range, in any order, on any worker */
    REACH_TWO_PASSES, /* survey() on every chunk in order, then run() on every chunk in order */
    REACH_WHOLE,      /* all of it as one chunk, which may have to wait for memory */
} Reach;

/* What a stage measured of its own work on a tensor. But for the zeros, these are sums of squares. */
typedef struct {
    double before, change, rounding;
    uint64_t zeros;
} Effect;

static inline void effect_add(Effect *sum, const Effect *more)
{
    sum->before += more->before;
    sum->change += more->change;
    sum->rounding += more->rounding;
    sum->zeros += more->zeros;
}

/* The range of a flow that one worker has in hand. */
typedef struct {
    const Backend *backend;
    Lane *lane;
    uint64_t first;
    size_t count;
    View value;    /* what the stage before wrote */
    View target;   /* where this one writes: the sink's dtype for the last stage, so there is one rounding */
    bool last;     /* and so its step is tallied */
    void *state;   /* the stage's own `state_size` bytes, zeroed before the survey */
    char *scratch; /* in the back end's memory, as much as the stage asks for */
    struct Algebra *algebra; /* the worker's, on the same lane */
    Effect *effect;          /* to be added to */
    struct Workspace *workspace;
    const int *source_shift;
    const View *given; /* the sources, where there is no workspace */
} Chunk;

/* Reads a source on first use, so one that no stage asks for is never read. */
bool chunk_source(const Chunk *chunk, int index, View *view, Error *error);
bool chunk_sources(const Chunk *chunk, int count, View *views, Error *error); /* the first few */

static inline View view_from(View view, size_t first)
{
    return (View){(char *)view.data + first * dtype_size(view.dtype), view.dtype};
}

/* The first member of a struct that holds the stage's parameters. */
typedef struct Stage Stage;
struct Stage {
    bool (*run)(const Stage *stage, const Chunk *chunk, Error *error);
    Reach reach;
    bool (*survey)(const Stage *stage, const Chunk *chunk, Error *error);
    size_t state_size;

    /* Optional, for REACH_WHOLE: the bytes that it needs, and whether it filters. */
    size_t (*scratch)(const Stage *stage, const Backend *backend);
    bool filters;

    /* For choosing a device: what a value costs one core beyond a weighted sum, and whether that goes into
     * matrix products. */
    double nanoseconds;
    bool multiplies;
};
