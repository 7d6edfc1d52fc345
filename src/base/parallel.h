/* Independent pieces of work, shared among threads. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Calls `run` for each index below `count`, starting them in order, on up to `workers` threads, the
 * caller among them. Once one returns false no more are started, and the result is false. */
bool parallel_for(size_t count, unsigned workers, bool (*run)(void *context, size_t index), void *context);

enum {
    MAX_WORKERS = 32
};
