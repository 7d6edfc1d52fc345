/* What LoRA modules do to one tensor: each one's Δ, times a factor, at its place. */
#pragma once

#include "lora/lora.h"

#define NON_FINITE_ADVICE                                                                                    \
    "; use a sound copy of the file in which `sdbench inspect --tensors --stats` finds them"

#define PEFT_MAGNITUDE ".lora_magnitude_vector"

typedef struct ModuleDelta {
    const TensorFile *file;
    const LoraModule *module;
    double factor;
    bool of_bias;       /* it stands for the module's change to the bias, as one column */
    bool relative;      /* it depends on the base weight: IA3, or DoRA with its magnitude */
    bool by_input;      /* such a module's vector has a value for each of the tensor's inputs, not each row */
    uint64_t rows;      /* as it lies in the tensor */
    int64_t shift;      /* the tensor's row at which it starts; what falls outside is left out */
    uint64_t columns;   /* if not 0, it covers only that many of the tensor's, from the first on */
    unsigned head_rows; /* if not 0, its rows are interleaved, as a ModuleLayer's may be */
    bool swapped;       /* its halves change places */
    bool transposed;
    struct ModuleDelta *next;
} ModuleDelta;

/* A tensor as a matrix, and the deltas that add up to its change. */
typedef struct {
    uint64_t rows, columns;
    ModuleDelta *first, *last;
} TensorDelta;

/* Fails, naming the module, for one whose Δ cannot be formed. The delta covers just the module's own rows. */
bool module_delta_init(ModuleDelta *delta, const Lora *lora, const LoraModule *module, double factor,
                       Error *error);

/* Moves it to its part of a checkpoint's weight, or fails naming both shapes. A first layer may have more
 * inputs than the module. */
bool module_delta_place(ModuleDelta *delta, const ModuleLayer *layer, const Tensor *weight, bool first_layer,
                        Error *error);

/* Moves it to the transpose of its layer, which has that many rows. */
void module_delta_transpose(ModuleDelta *delta, uint64_t rows);

/* What multiplies its module's terms. */
double module_delta_weight(const ModuleDelta *delta);

bool module_delta_has_weight(const ModuleDelta *delta);
bool module_delta_has_bias(const ModuleDelta *delta);

/* The same module's change to the bias, at the same rows. */
ModuleDelta module_delta_for_bias(const ModuleDelta *delta);

/* DoRA's magnitude, or IA3's multipliers. */
const Tensor *module_delta_vector(const ModuleDelta *delta);

/* Shaped like a tensor, and without deltas. */
TensorDelta tensor_delta_like(const Tensor *tensor);

/* Appends a copy of the delta. */
void tensor_delta_add(TensorDelta *tensor_delta, const ModuleDelta *delta, Arena *arena);
bool tensor_delta_is_relative(const TensorDelta *tensor_delta);

typedef struct {
    uint64_t first, count;
} Span;

/* Where a share lies among that many rows. */
Span row_share_span(RowShare share, uint64_t rows);

/* Rows of a tensor that one delta fills from consecutive rows of its own. */
typedef struct {
    uint64_t first, count, from;
} Run;

/* Goes on to the delta's next run among some of its tensor's rows. Start with a zeroed one. */
bool module_delta_next_run(const ModuleDelta *delta, Span rows, Run *run);
