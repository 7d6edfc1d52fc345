/* The measures of a whole LoRA, summed by block. */
#pragma once

#include "base/progress.h"
#include "ops/analysis.h"
#include "ops/bake/measure.h"

#include <stdatomic.h>

/* Of some modules taken together, as one block-diagonal matrix. */
typedef struct {
    size_t measured, partial, missing; /* modules */
    double norm;                       /* over the measured and the partial */
    double largest;                    /* singular value; NaN unless every one of those has a spectrum */
} Total;

/* A zeroed Strength is empty. */
typedef struct {
    Measure *modules; /* one for each of the LoRA's */
    size_t count;
    Total blocks[MAX_BLOCKS], all;
} Strength;

/* Call strength_free() whatever the result. */
/* `thorough` also finds the singular values that take a whole Δ to find. */
bool strength_measure(Strength *strength, const Lora *lora, bool thorough, const RunContext *context,
                      Error *error);
void strength_free(Strength *strength);

/* Sums the modules again, for the same LoRA with other blocks. */
void strength_sum(Strength *strength, const Lora *lora);

/* A line for each reason why figures are missing or partial. */
void strength_remarks(const Strength *strength, const Lora *lora, Lines *lines);
