#include "ui/chore.h"

#include <stdlib.h>

static void perform(void *data)
{
    Chore *chore = data;
    chore->ok = chore->run(chore, &chore->error);
}

void chore_start(Chores *chores, Chore *chore)
{
    chore->wake_fd = chores->wake_fd;
    chore->next = chores->first;
    chores->first = chore;
    errand_start(&chore->errand, perform, chore, chores->wake_fd);
}

bool chore_is_over(const Chore *chore)
{
    return !chore->errand.busy;
}

void chore_drop(Chore *chore)
{
    if (chore) {
        chore->dropped = true;
        chore->progress.cancel = true;
    }
}

static void reap(Chores *chores, int milliseconds)
{
    for (Chore **link = &chores->first, *chore; (chore = *link);) {
        errand_collect(&chore->errand, milliseconds);
        if (!chore->dropped || chore->errand.busy) {
            link = &chore->next;
            continue;
        }
        *link = chore->next;
        chore->destroy(chore);
        free(chore);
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
        chore_drop(chore);
    reap(chores, -1);
}
