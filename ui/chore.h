/* Long work off the screen thread, which its owner can walk away from: a dropped chore is cancelled, and
 * freed once it has stopped. While one runs, the screen is drawn ten times a second. */
#pragma once

#include "stream/write.h"
#include "ui/errand.h"

typedef struct Chore Chore;

/* The first member of the work's own struct. */
struct Chore {
    bool (*run)(Chore *chore, Error *error);
    void (*destroy)(Chore *chore); /* frees what it owns, but not the chore; optional */
    Chore *source; /* one that has started and that this reads, and so outlives it; optional */
    Progress progress;
    int wake_fd; /* for results that come before the end */
    bool ok;     /* this and the error are readable once it is over */
    Error error;

    Errand errand;
    bool listed, dropped;
    int readers;
    Chore *next;
};

/* A zeroed list is empty. */
typedef struct {
    Chore *first;
    int wake_fd;
} Chores;

/* Takes over a chore from calloc(). One that is over can be started again. */
void chore_start(Chores *chores, Chore *chore);
bool chore_is_over(const Chore *chore);

/* For work that is usually quick, so that its result is in the next frame. True if it is over. */
bool chore_wait(Chore *chore, int milliseconds);

/* Takes NULL too, and one that never started. */
void chore_drop(Chore *chore);

/* Notes which are over and frees the dropped. */
void chores_update(Chores *chores);
bool chores_are_running(const Chores *chores);

/* Drops all, and waits for them. */
void chores_finish(Chores *chores);
