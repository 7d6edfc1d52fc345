/* A LoRA's modules counted by type, rank and alpha. */
#pragma once

#include "base/text.h"
#include "lora/lora.h"

enum {
    MAX_TYPES = 16
};

typedef struct {
    double low, high; /* NaN if no module has such a value */
} NumberRange;

typedef struct {
    struct {
        const char *id, *label;
        size_t count;
    } types[MAX_TYPES]; /* the commonest first */
    int type_count;
    NumberRange rank, alpha, scale;
    size_t needing_base;
    size_t in_block[MAX_BLOCKS];
} ModuleCounts;

void module_counts_of(ModuleCounts *counts, const Lora *lora);

/* "128", "4-32", or "none". */
Label number_range_label(NumberRange range);

/* The commonest type, with "+" if there are others. A LoRA with any LoCon module is known as a LoCon. */
Label module_counts_type_label(const ModuleCounts *counts);
