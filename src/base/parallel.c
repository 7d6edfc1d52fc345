#include "base/parallel.h"

#include "base/thread.h"

#include <stdatomic.h>

typedef struct {
    size_t count;
    bool (*run)(void *context, size_t index);
    void *context;
    atomic_size_t next;
    atomic_bool failed;
} Team;

static void *work(void *argument)
{
    Team *team = argument;
    for (size_t index; !team->failed && (index = team->next++) < team->count;)
        if (!team->run(team->context, index))
            team->failed = true;
    return NULL;
}

bool parallel_for(size_t count, unsigned workers, bool (*run)(void *context, size_t index), void *context)
{
    Team team = {.count = count, .run = run, .context = context};
    pthread_t helpers[MAX_WORKERS];
    size_t started = 0, wanted = MIN(count, MIN(workers, MAX_WORKERS));
    Error ignored; /* a helper that cannot start only costs time */
    while (started + 1 < wanted && thread_start(&helpers[started], work, &team, &ignored))
        started++;
    work(&team);
    while (started)
        pthread_join(helpers[--started], NULL);
    return !team.failed;
}
