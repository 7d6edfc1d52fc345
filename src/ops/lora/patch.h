/* What LoRA modules do to one tensor: each one's Δ, times a factor, at its place. */
#pragma once

#include "model/lora/lora.h"

#define PEFT_MAGNITUDE ".lora_magnitude_vector"

typedef struct Patch {
    const TensorFile *file;
    const LoraModule *module;
    double factor;
    bool of_bias;  /* it stands for the module's change to the bias, as one column */
    bool relative; /* it depends on the base weight: IA3, or DoRA with its magnitude */
    bool by_input; /* such a module's vector has a value for each input, not for each row */
    uint64_t rows; /* as it lies in the tensor */
    int64_t shift; /* the tensor's row at which it starts; what falls outside is left out */
    bool swapped;  /* its halves change places */
    bool transposed;
    struct Patch *next;
} Patch;

/* A tensor as a matrix, and the patches that add up to its change. */
typedef struct {
    uint64_t rows, columns;
    Patch *first, *last;
} Layer;

/* Fails, naming the module, for one whose Δ cannot be formed. The patch covers just the module's own rows. */
bool patch_init(Patch *patch, const Lora *lora, const LoraModule *module, double factor, Error *error);

/* Moves it to a portion of a checkpoint's weight, or fails naming both shapes. */
bool patch_place(Patch *patch, Portion portion, const char *key, const Tensor *weight, Error *error);

/* What multiplies its module's terms. */
double patch_weight(const Patch *patch);

bool patch_has_weight(const Patch *patch);
bool patch_has_bias(const Patch *patch);

/* The same module's change to the bias, at the same rows. */
Patch patch_for_bias(const Patch *patch);

/* DoRA's magnitude, or IA3's multipliers. */
const Tensor *patch_vector(const Patch *patch);

/* Copies the patch. False when memory runs out. */
bool layer_add(Layer *layer, const Patch *patch, Arena *arena);
bool layer_is_relative(const Layer *layer);

typedef struct {
    uint64_t first, count;
} Span;

/* Where a portion lies among the rows of the weight called `key`; and how many those are, given the
 * portion's. */
Span portion_span(Portion portion, const char *key, uint64_t rows);
uint64_t portion_whole_rows(Portion portion, const char *key, uint64_t own_rows);

/* Rows of a layer that one patch fills from consecutive rows of its own. */
typedef struct {
    uint64_t first, count, from;
} Run;

/* A patch has at most two among some of its layer's rows. Returns how many. */
int patch_runs(const Patch *patch, Span rows, Run runs[2]);
