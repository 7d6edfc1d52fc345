/* One piece of work off the screen thread. Its data belongs to the errand from start until collection, so
 * screens need no locks. A zeroed Errand is idle. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

typedef struct {
    bool busy, threaded;
    atomic_bool finished;
    pthread_t thread;
    void (*run)(void *data);
    void *data;
    int wake_fd;
} Errand;

void errand_start(Errand *errand, void (*run)(void *data), void *data, int wake_fd);

/* True, once, when it has finished. Waits up to `milliseconds` for that, or without limit if negative. */
bool errand_collect(Errand *errand, int milliseconds);
