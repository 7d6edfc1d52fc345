/* Puts an output's hashes into its own header. Placeholders of the same length keep the layout until then. */
#pragma once

#include "format/hashes.h"
#include "stream/stream.h"

#include <pthread.h>

/* Marks the output as a LoRA, and asks for kohya's two hashes, and for ModelSpec's too if wanted, where the
 * format has a place for them. False when memory runs out. */
bool seal_request(Sink *sink, bool modelspec);

/* A zeroed Seal does nothing. */
typedef struct {
    Sink *sink;
    Hasher hasher;
    pthread_mutex_t busy;
} Seal;

/* For a sink that is open. Call seal_close() whether or not this succeeds. */
bool seal_open(Seal *seal, Sink *sink, Error *error);

/* Hashes what has been written below `frontier`, unless another thread is at it. Hashing is the slowest part
 * of such a job and cannot be split, so one worker keeps to it while the others write ahead. */
bool seal_follow(Seal *seal, const _Atomic uint64_t *frontier, const _Atomic bool *cancel, Error *error);

/* Once all is written and followed. */
bool seal_finish(Seal *seal, Arena *arena, Error *error);
void seal_close(Seal *seal);
