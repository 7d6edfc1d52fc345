#include "ui/errand.h"

#include "base/thread.h"

#include <time.h>

static void *perform(void *argument)
{
    Errand *errand = argument;
    errand->run(errand->data);
    errand->finished = true;
    wake_signal(errand->wake_fd);
    return NULL;
}

void errand_start(Errand *errand, void (*run)(void *data), void *data, int wake_fd)
{
    *errand = (Errand){.busy = true, .run = run, .data = data, .wake_fd = wake_fd};
    Error ignored;
    errand->threaded = thread_start(&errand->thread, perform, errand, &ignored);
    if (!errand->threaded)
        perform(errand);
}

static bool join_within(pthread_t thread, int milliseconds)
{
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    long nanoseconds = until.tv_nsec + 1000000L * milliseconds;
    until = (struct timespec){until.tv_sec + nanoseconds / 1000000000, nanoseconds % 1000000000};
    return pthread_timedjoin_np(thread, NULL, &until) == 0;
}

bool errand_collect(Errand *errand, int milliseconds)
{
    if (!errand->busy)
        return false;
    if (errand->threaded && (errand->finished || milliseconds < 0))
        pthread_join(errand->thread, NULL);
    else if (errand->threaded && !(milliseconds && join_within(errand->thread, milliseconds)))
        return false;
    errand->busy = false;
    return true;
}
