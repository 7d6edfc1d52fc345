/* What a resize would give at each rank, from the singular values alone. */
#pragma once

#include "analysis/strength.h"

enum {
    ESTIMATE_RANKS = 1024
};

/* Item i is for rank i + 1. The error is relative, and of all the modules that would be cut. */
typedef struct {
    int count;
    double bytes[ESTIMATE_RANKS], errors[ESTIMATE_RANKS];
    size_t unknown; /* modules whose singular values are missing, and which the errors leave out */
} ResizeEstimate;

/* With a `value_size` of 0 each module keeps its own. */
void resize_estimate_of(ResizeEstimate *estimate, const Lora *lora, const Strength *strength,
                        size_t value_size);
