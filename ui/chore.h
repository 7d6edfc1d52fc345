/* Long work off the screen thread, which its owner can walk away from: a dropped chore is cancelled, and
 * freed once it has stopped. While one runs, the screen is drawn ten times a second. */
#pragma once

#include "stream/write.h"
#include "ui/errand.h"

typedef struct Chore Chore;

/* The first member of the work's own struct. */
struct Chore {
    bool (*run)(Chore *chore, Error *error);
    void (*destroy)(Chore *chore); /* frees what it owns, but not the chore */
    Progress progress;
    int wake_fd; /* for results that come before the end */
    bool ok;     /* this and the error are readable once it is over */
    Error error;

    Errand errand;
    bool dropped;
    Chore *next;
};

/* A zeroed list is empty. */
typedef struct {
    Chore *first;
    int wake_fd;
} Chores;

/* Takes over a chore from calloc(), whose `run` and `destroy` are set. */
void chore_start(Chores *chores, Chore *chore);
bool chore_is_over(const Chore *chore);

/* Takes NULL too. */
void chore_drop(Chore *chore);

/* Notes which are over and frees the dropped. */
void chores_update(Chores *chores);
bool chores_are_running(const Chores *chores);

/* Drops all, and waits for them. */
void chores_finish(Chores *chores);
