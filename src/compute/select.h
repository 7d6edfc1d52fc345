/* The nth smallest magnitude, on any back end, usually in one pass and without sorting. */
#pragma once

#include "compute/backend.h"

/* Of `in`, less `minus` if that has data. `rank` counts from 0, and is below `count`. Waits. */
bool select_magnitude(const Backend *backend, Lane *lane, View in, View minus, size_t count, size_t rank,
                      float *magnitude, Error *error);

/* Which are the lowest few: those whose key is less than `key`, and before `ties_end` those that equal it. */
typedef struct {
    uint32_t key;
    size_t ties_end;
} Cut;

/* Exactly `lowest` of the magnitudes, the earlier of equals first. Waits. */
bool select_lowest(const Backend *backend, Lane *lane, View in, size_t count, size_t lowest, Cut *cut,
                   Error *error);
