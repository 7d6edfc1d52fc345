/* The sums of earlier passes, kept under $XDG_CACHE_HOME by the identity of the files. A cache that cannot be
 * read or written only costs time, so nothing here fails. */
#pragma once

#include "model/model.h"
#include "stream/pass.h"

/* Fills in the readings and returns true, if they were stored for these files, in whatever order. */
bool cache_load(const Model *const *models, int inputs, Reading *readings, size_t count);

/* Call before the pass. Waits until a change to any of the files would show in its time stamp, and returns
 * false if that is too long. */
bool cache_settle(const Model *const *models, int inputs);

/* Then removes the entries that were used longest ago, down to 32 MiB. */
void cache_store(const Model *const *models, int inputs, const Reading *readings, size_t count);
