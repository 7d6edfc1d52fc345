/* The write loop that serves every operation. */
#pragma once

#include "base/progress.h"
#include "compute/device.h"
#include "graph/stream.h"

/* Fills the sinks, which are laid out and open, and counts their NaN and Inf. `threads` is 0 to choose; it
 * returns as the number used, which the memory budget limits. The bytes do not depend on it. */
bool stream_write(Stream *stream, const Device *device, unsigned *threads, Progress *progress, Error *error);

/* What that would do in a GPU's free memory: how many threads it would use, and the work that would not fit.
 */
void stream_fit(Stream *stream, const Device *gpu, unsigned *threads, Work *left_to_cpu);
