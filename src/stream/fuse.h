/* Several streams as one that reads each input once. */
#pragma once

#include "stream/stream.h"

/* Takes over the other's sinks, flows and memory, and leaves it empty. */
bool stream_absorb(Stream *stream, Stream *other, Error *error);

/* Moves each flow's routes to a flow that has all its sources, if there is another. */
bool stream_fuse(Stream *stream, Error *error);
