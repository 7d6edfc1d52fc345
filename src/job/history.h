/* Every job leaves a file under $XDG_STATE_HOME, which only its own process writes, and only by appending.
 * That process holds a lock on it until the job is over, so a job that was killed can be told from one that
 * runs. */
#pragma once

#include "job/record.h"

/* Gives the job its number. If the history cannot be written, the job runs with a warning. */
void history_begin(Job *job, unsigned fallback_id);

/* Notes what has changed. Returns whether another process asks to cancel the job. */
bool history_follow(Job *job);

/* A zeroed History is empty. */
typedef struct {
    JobRecord *items; /* oldest first */
    size_t count;
    char problem[sizeof((Error){0}).message]; /* why jobs may be missing; else empty */
} History;

void history_read(History *history);

/* Only the jobs that some process still has. */
void history_read_unfinished(History *history);
bool history_read_one(unsigned id, JobRecord *record, Error *error);
void history_free(History *history);

/* Asks the process that has the job. Fails if it is over. */
bool history_cancel(unsigned id, Error *error);
