/* Overlaid histograms of one tensor. */
#pragma once

#include "ui/draw.h"
#include "ui/tensors/data.h"

enum {
    MAX_BINS = 400
};

/* The counts, kept from one frame to the next. A zeroed BinCounts has none. */
typedef struct {
    unsigned serial; /* these three say what was counted */
    int width;
    bool changes;
    int bins, tallest; /* no bins if there is nothing to plot */
    double low, high;
    int counts[MAX_TERMS + 1][MAX_BINS];
} BinCounts;

/* The result as bars, with each model's outline over it; or with `changes`, each one minus A. */
void histogram_draw(BinCounts *histogram, Rect area, const TensorSample *sample, int inputs, bool changes);
