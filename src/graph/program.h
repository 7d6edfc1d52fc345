/* The nodes that some outputs need, in an order in which they can run, each with its place in a buffer. */
#pragma once

#include "graph/node.h"

typedef struct Instruction {
    const Node *node;
    const uint32_t *inputs; /* earlier instructions, one for each of a computed node's inputs */
    Dtype dtype;            /* the node's own, or the one that it is rounded to next */
    uint32_t slot;          /* where it writes, as the bytes of one value of each slot before */
    uint32_t passes;        /* the measuring passes that must be over before it can run */
    uint32_t needed_until;  /* the last measuring pass that needs it; 0 for none */
    bool counted, last;     /* see Chunk */
} Instruction;

typedef struct {
    uint32_t instruction; /* that gives its values */
    uint32_t end;         /* it is whole once the instructions before this have run */
} ProgramOutput;

typedef struct {
    Instruction *instructions;
    ProgramOutput *outputs;
    size_t instruction_count, output_count;
    uint64_t count;     /* of the values of each node */
    uint64_t row, tile; /* that suit every node; at least 1 */
    Access access;      /* the widest */
    bool one_worker;    /* takes all its chunks, in order */
    uint32_t passes;    /* that only measure */
    uint32_t width;     /* the bytes of one value of each slot */
} Program;

/* The outputs have equally many values. A node that several of them need is there once. */
Program program_compile(const Node *const *outputs, size_t count, Arena *arena);

/* Of the slots, for chunks of up to `count` values. */
size_t program_buffer_bytes(const Program *program, size_t count);
size_t program_slot_offset(const Instruction *instruction, size_t count);

size_t program_scratch_bytes(const Program *program, const Backend *backend);
bool program_needs(const Program *program, unsigned library);
