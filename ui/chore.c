#include "ui/chore.h"

#include <stdlib.h>

static void perform(void *data)
{
    Chore *chore = data;
    chore->ok = chore->run(chore, &chore->error);
}

void chore_start(Chores *chores, Chore *chore)
{
    if (!chore->listed) {
        chore->listed = true;
        chore->wake_fd = chores->wake_fd;
        chore->next = chores->first;
        chores->first = chore;
        if (chore->source)
            chore->source->readers++;
    }
    errand_start(&chore->errand, perform, chore, chores->wake_fd);
}

bool chore_is_over(const Chore *chore)
{
    return !chore->errand.busy;
}

bool chore_wait(Chore *chore, int milliseconds)
{
    errand_collect(&chore->errand, milliseconds);
    return chore_is_over(chore);
}

static void free_chore(Chore *chore)
{
    if (chore->destroy)
        chore->destroy(chore);
    free(chore);
}

static void abandon(Chore *chore)
{
    chore->dropped = true;
    chore->progress.cancel = true;
}

void chore_drop(Chore *chore)
{
    if (chore && chore->listed)
        abandon(chore);
    else if (chore)
        free_chore(chore);
}

/* A chore comes before its source in the list, so one pass frees both. */
static void reap(Chores *chores, int milliseconds)
{
    for (Chore **link = &chores->first, *chore; (chore = *link);) {
        if (!chore_wait(chore, milliseconds) || !chore->dropped || chore->readers) {
            link = &chore->next;
            continue;
        }
        *link = chore->next;
        if (chore->source)
            chore->source->readers--;
        free_chore(chore);
    }
}

void chores_update(Chores *chores)
{
    reap(chores, 0);
}

bool chores_are_running(const Chores *chores)
{
    const Chore *chore = chores->first;
    while (chore && chore_is_over(chore))
        chore = chore->next;
    return chore != NULL;
}

void chores_finish(Chores *chores)
{
    for (Chore *chore = chores->first; chore; chore = chore->next)
        abandon(chore);
    reap(chores, -1);
}
