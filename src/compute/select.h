/* The nth smallest magnitude, on any back end, usually in one pass and without sorting. */
#pragma once

#include "compute/backend.h"

/* Of `in`, less `minus` if that has data. `rank` counts from 0, and is below `count`. Waits. */
bool select_magnitude(const Backend *backend, Lane *lane, View in, View minus, size_t count, size_t rank,
                      float *magnitude, Error *error);

/* The same for values that come a chunk at a time. Each pass adds all the chunks, until the key is found. */
typedef struct {
    size_t count, rank;
    Histogram step;      /* of the pass that is under way; once `found`, its `low` is the magnitude's key */
    bool guessed, found; /* the first says that the pass's range comes from a sample */
    size_t passed, tied; /* keys before and in the bin that was last found */
    Counts counts;
} Selection;

void selection_start(Selection *selection, size_t count, size_t rank);

/* The views start at value number `first`, and have `count`. Waits. */
bool selection_add(Selection *selection, const Backend *backend, Lane *lane, View in, View minus,
                   size_t first, size_t count, Error *error);
bool selection_end_pass(Selection *selection, Error *error);

/* Which are the lowest few: those whose key is less than `key`, and before `ties_end` those that equal it. */
typedef struct {
    uint32_t key;
    size_t ties_end;
} Cut;

/* Exactly `lowest` of the magnitudes, the earlier of equals first. Waits. */
bool select_lowest(const Backend *backend, Lane *lane, View in, size_t count, size_t lowest, Cut *cut,
                   Error *error);
