/* What a choice of --quant would cost, without writing anything. */
#pragma once

#include "analysis/sampler.h"
#include "ops/step.h"

/* Of some tensors. A plain value. */
typedef struct {
    uint64_t bytes;
    size_t encoded, copied;         /* of those that are stored quantised */
    size_t widened;                 /* of those, in a wider type than was asked for */
    uint64_t values, copied_values; /* of the same */
    double squares, errors;         /* of the encoded ones: their values' and their errors' sums of squares */
} QuantCost;

typedef struct {
    Step *step; /* built without --quant, and not to be written */
    const char *choice;
    const Settings *settings; /* whose --dtype governs the other tensors */
    const Blocks *blocks;
    const bool *wanted; /* for each block; NULL for all */
    Sampler *sampler;
} QuantQuestion;

/* Sizes come from the shapes, and errors from a few rows of each matrix, rounded to nearest. `total` has the
 * wanted blocks, and the tensors that are in none. */
bool quant_estimate(const QuantQuestion *question, QuantCost blocks[MAX_BLOCKS], QuantCost *total,
                    const Progress *progress, Error *error);

void quant_cost_add(QuantCost *sum, const QuantCost *more);

/* As a share of all the quantised values' norm, so that choices compare. Those that are copied add no error.
 */
double quant_cost_error(const QuantCost *cost);

/* "0.85%", "kept" if all keep their bits, and empty if nothing is quantised. */
Label quant_cost_label(const QuantCost *cost);
