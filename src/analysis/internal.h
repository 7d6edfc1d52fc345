/* cache.c: the sums of earlier passes. A cache that cannot be
 * read or written only costs time, so nothing here fails. */
#pragma once

#include "graph/pass.h"
#include "model/model.h"

/* Fills in the readings and returns true, if they were stored for these files, in whatever order. */
bool cache_load(const Model *const *models, int inputs, Reading *readings, size_t count);

/* Call before the pass. Waits until a change to any of the files would show in its time stamp, and returns
 * false if that is too long, or if a model is computed. */
bool cache_settle(const Model *const *models, int inputs);

/* Then removes the entries that were used longest ago, down to 32 MiB. */
void cache_store(const Model *const *models, int inputs, const Reading *readings, size_t count);
