/* The lists of block weights that other tools exchange. A list's length says which blocks it means. */
#pragma once

#include "base/error.h"
#include "base/lines.h"
#include "family/blocks.h"

/* What the weights are for, which settles BASE where a list leaves it out. */
typedef enum {
    USE_MERGE,
    USE_LORA
} WeightUse;

#define WEIGHT_LIST_LENGTHS "25 or 26 (SD1, SD2), 19 or 20 (SDXL), 57, 58 or 61 (Flux), 17 or 12 (LoRA)"

/* The family that lists of this length are written for. One value fits all, and counts as SD1. */
bool weight_list_family(int length, Family *family);
WeightUse weight_list_use(int length);

/* Spreads a list over the blocks, or fails saying which lengths would fit. */
bool weight_list_apply(const double *list, int length, const Blocks *blocks, WeightUse use, double *weights,
                       Lines *warnings, Error *error);

/* Warns if a list of this length left blocks at 0 in which the LoRA has modules. */
void weight_list_warn_of_gaps(int length, const Blocks *blocks, const double *weights, Lines *warnings);
