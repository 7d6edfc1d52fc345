/* How far some work has come, shared with whoever watches it and may cancel it. */
#pragma once

#include "base/error.h"

#include <stdatomic.h>

typedef struct {
    atomic_uint_least64_t done, total; /* bytes of output, or values of a pass */
    atomic_bool cancel;
} Progress;

static inline double progress_fraction(const Progress *progress)
{
    double total = (double)progress->total;
    return total > 0 ? (double)progress->done / total : 0;
}

/* Fails once the work is cancelled. */
static inline bool progress_check(const Progress *progress, Error *error)
{
    if (!progress->cancel)
        return true;
    error_set(error, ERROR_CANCELLED, "cancelled; nothing was written");
    return false;
}
