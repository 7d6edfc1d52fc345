/* The nth smallest magnitude, on any back end, usually in one pass and without sorting. */
#pragma once

#include "compute/backend.h"

/* Of `in`, less `minus` if that has data. `rank` counts from 0, and is below `count`. Waits. */
bool select_magnitude(const Backend *backend, Lane *lane, View in, View minus, size_t count, size_t rank,
                      float *magnitude, Error *error);
