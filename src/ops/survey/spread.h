/* The statistics of each of one model's tensors. */
#pragma once

#include "model/model.h"
#include "stream/pass.h"

/* Over the finite values; NaN where there are none, but for the norm. */
typedef struct {
    double mean, std, least, most, norm;
    uint64_t zeros, nan, inf;
} Spread;

/* A zeroed Spreads is empty. While one thread measures, another may call spreads_get(). */
typedef struct {
    const Model *model;
    Reading *readings; /* one for each entry */
    bool cached;
} Spreads;

/* Takes any sums in the cache, and reads no weights. */
bool spreads_open(Spreads *spreads, const Model *model, Error *error);
bool spreads_measure(Spreads *spreads, const Device *device, unsigned threads, Progress *progress,
                     Error *error);
void spreads_close(Spreads *spreads);

/* False if the entry is not measured yet, or its dtype holds no real numbers that can be read. */
bool spreads_get(const Spreads *spreads, size_t index, Spread *spread);
