/* A tensor read with one axis in another order. */
#pragma once

#include "stream/source.h"

enum {
    MAX_SECTIONS = 3
};

/* The axis has `sections` equal sections of `units`, and each step along it is `inner` elements. The orders
 * say which unit comes in each place, and may be filled in after the plan is made. */
typedef struct Reorder {
    const uint32_t *orders[MAX_SECTIONS];
    uint64_t sections, units, inner;
} Reorder;

Source source_reordered(const TensorFile *file, const Tensor *tensor, const Reorder *reorder);
