/* The measures of a whole LoRA, summed by block. */
#pragma once

#include "ops/lora/measure.h"
#include "stream/write.h"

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

typedef struct {
    const Device *device;
    unsigned threads; /* 0 chooses */
    bool thorough;
    Progress *progress; /* may be NULL */
} Effort;

/* Call strength_free() whatever the result. */
bool strength_measure(Strength *strength, const Lora *lora, const Effort *effort, Error *error);
void strength_free(Strength *strength);

/* A line for each reason why figures are missing or partial. */
void strength_remarks(const Strength *strength, const Lora *lora, Lines *lines);
