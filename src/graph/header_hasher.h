/* Puts an output's hashes into its own header. Placeholders of the same length keep the layout until then. */
#pragma once

#include "format/hashes.h"
#include "graph/stream.h"

#include <pthread.h>

/* Asks for kohya's two hashes, in `essential`, and for ModelSpec's too if wanted, where the sink's format has
 * a place for them. */
void header_hasher_request(Sink *sink, cJSON *essential, bool modelspec);

/* A zeroed HeaderHasher does nothing. */
typedef struct {
    Sink *sink;
    Hasher hasher;
    pthread_mutex_t busy;
} HeaderHasher;

/* For a sink that is open. Call header_hasher_close() whether or not this succeeds. */
void header_hasher_open(HeaderHasher *header, Sink *sink);

/* Hashes what has been written below `frontier`, unless another thread is at it. Hashing is the slowest part
 * of such a job and cannot be split, so one worker keeps to it while the others write ahead. */
bool header_hasher_follow(HeaderHasher *header, const _Atomic uint64_t *frontier, const _Atomic bool *cancel,
                          Error *error);

/* Once all is written and followed. */
bool header_hasher_finish(HeaderHasher *header, Arena *arena, Error *error);
void header_hasher_close(HeaderHasher *header);
