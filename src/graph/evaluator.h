/* Runs a program on one chunk at a time, on one worker's lane. */
#pragma once

#include "base/progress.h"
#include "compute/algebra.h"
#include "graph/program.h"

/* The caller fills in the first group. */
typedef struct Evaluator {
    const Backend *backend;
    Lane *lane;
    Algebra *algebra;
    const Buffer *buffer; /* of program_buffer_bytes() */
    char *scratch;        /* of program_scratch_bytes() */
    /* Optional, and only together: these make the one chunk a sample. The first delivers a leaf's values. The
     * second stands in for a node of CHANGE_ADDS, which would need whole rows. */
    bool (*read_leaf)(void *context, const Node *leaf, size_t count, void *out, Error *error);
    bool (*run_addition)(void *context, const Node *node, const Chunk *chunk, Error *error);
    void *context;

    ChangeStats stats; /* of the last output */

    const Program *program;
    uint64_t first;
    size_t count;
    size_t next;   /* instruction */
    bool measured; /* the measuring passes are over */
    struct InstructionState *states;
    size_t state_count;
    Arena arena; /* see Chunk */
} Evaluator;

/* Call evaluator_end() whatever the result. */
bool evaluator_begin(Evaluator *evaluator, const Program *program, Error *error);
void evaluator_end(Evaluator *evaluator);

/* Goes through the whole tensor once for each of the program's measuring passes, in chunks of `step` values.
 * Without this, a node that needs two passes takes each chunk for a tensor of its own. `progress` may be
 * NULL.
 */
bool evaluator_measure(Evaluator *evaluator, size_t step, const Progress *progress, Error *error);

/* Moves to a chunk, whose outputs are then asked for in their order. */
void evaluator_load(Evaluator *evaluator, uint64_t first, size_t count);

/* Computes an output. `values` are in the host's memory until the next call. An output that is a leaf never
 * visits the device, and is not counted in `found`. */
bool evaluator_output(Evaluator *evaluator, size_t index, View *values, NonFiniteCounts *found, Error *error);

/* What the node of an output has measured. */
void *evaluator_state(const Evaluator *evaluator, size_t index);

/* On the CPU, after the first output: a leaf's values, without data if no node asked for them; or those of
 * a rounded node, or of an input of the output's own node. */
View evaluator_values(const Evaluator *evaluator, size_t instruction);

/* An evaluator on the CPU with memory of its own, for work outside the write loop. A zeroed one is ready, and
 * must not be moved once it is used. */
typedef struct {
    Evaluator evaluator;
    const Backend *backend; /* may be set to another of the CPU's */
    Algebra algebra;
    Buffer buffer;
} HostEvaluator;

/* Begins a program, for chunks of up to `count` values. It may be called again for another. */
bool host_evaluator_begin(HostEvaluator *host, const Program *program, size_t count, Error *error);
void host_evaluator_free(HostEvaluator *host);
