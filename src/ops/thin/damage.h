/* The report on zeros and error, by block. */
#pragma once

#include "ops/analysis.h"

typedef struct {
    uint64_t values, zeros;
    double squares, lost; /* sums of squares: of what was there, and of the difference */
} Damage;

/* The last is for what lies in no block. */
typedef struct {
    Damage blocks[MAX_BLOCKS + 1];
} Damages;

Damage *damage_of(Damages *damages, int block);
void damage_add(Damage *sum, Damage more);

/* `of_what` says what the error is relative to. False when memory runs out. */
bool damage_report(const Damages *damages, const Blocks *blocks, const char *of_what, Lines *notes,
                   cJSON *findings);
