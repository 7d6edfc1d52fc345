#include "ui/errand.h"

#include "base/thread.h"

#include <unistd.h>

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

bool errand_collect(Errand *errand, int milliseconds)
{
    for (int waited = 0; errand->busy && !errand->finished && waited < milliseconds; waited++)
        usleep(1000);
    if (!errand->busy || (!errand->finished && milliseconds >= 0))
        return false;
    if (errand->threaded)
        pthread_join(errand->thread, NULL);
    errand->busy = false;
    return true;
}
