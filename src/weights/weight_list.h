/* The lists of block weights that other tools exchange. A list's length says which blocks it means, and each
 * family's file says which lists it takes. */
#pragma once

#include "base/error.h"
#include "base/lines.h"
#include "family/blocks.h"

/* What the weights are for, which settles BASE where a list leaves it out. */
typedef enum {
    USE_MERGE,
    USE_LORA
} WeightUse;

/* The first family that takes lists of this length. One value fits all, and any other length none; both give
 * the oldest family. */
bool weight_list_family(int length, Family *family);
WeightUse weight_list_use(int length);

/* The blocks of that family, which stand in while there is no model. */
void weight_list_blocks(int length, Blocks *blocks);

/* Whether a list of all these blocks means them on any model that it fits, and in any later run. */
bool blocks_go_by_length(const Blocks *blocks);

/* Ends a message with the lengths that presets can have. Returns false. */
bool weight_list_name_lengths(Error *error);

/* Spreads a list over the blocks, or fails saying which lengths would fit. */
bool weight_list_apply(const double *list, int length, const Blocks *blocks, WeightUse use, double *weights,
                       Lines *warnings, Error *error);

/* Stretches a curve over the denoiser's layers. Its first value is for the blocks before those. */
void weight_list_stretch(const double *list, int length, const Blocks *blocks, double *weights);

/* Warns if a list of this length left blocks at 0 in which the LoRA has modules. */
void weight_list_warn_of_gaps(int length, const Blocks *blocks, const double *weights, Lines *warnings);
