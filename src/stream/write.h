/* The write loop that serves every operation. */
#pragma once

#include "compute/device.h"
#include "stream/stream.h"

#include <stdatomic.h>

/* Shared with whoever watches the job. */
typedef struct {
    atomic_uint_least64_t done, total; /* bytes of output, or elements of a pass */
    atomic_bool cancel;
} Progress;

double progress_fraction(const Progress *progress);

/* Fails once the job is cancelled. */
bool progress_check(const Progress *progress, Error *error);

/* Fills the sinks, which are laid out and open, and their tallies. `threads` is 0 to choose; it returns as
 * the number used, which the memory budget limits. The bytes do not depend on it. */
bool stream_write(Stream *stream, const Device *device, unsigned *threads, Progress *progress, Error *error);

/* What that would do in a GPU's free memory: how many threads it would use, and the work that would not fit.
 */
bool stream_fit(Stream *stream, const Device *gpu, unsigned *threads, Work *left_to_cpu, Error *error);
