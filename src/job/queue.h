/* The job thread. It runs jobs one at a time, in order, while another thread keeps their history. One
 * front-end thread calls everything here. */
#pragma once

#include "job/job.h"

#include <pthread.h>

typedef struct {
    Job *first, *last; /* every job so far; the front end may walk `next` without the lock */
    unsigned count;
    int wake_fd; /* signalled when a job ends */

    pthread_t thread, recorder;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    Job *waiting; /* the first job that the thread has not taken */
    bool closing;
} Queue;

bool queue_open(Queue *queue, Error *error);

/* The job belongs to the queue, and lives until queue_close(). */
Job *queue_add(Queue *queue, const Recipe *recipe, Error *error);

/* A queued job ends at once, a running one at its next chunk. */
void queue_cancel(Queue *queue, Job *job);
void queue_cancel_all(Queue *queue);

unsigned queue_count_unfinished(const Queue *queue);

/* Waits for the jobs that are left. */
void queue_close(Queue *queue);
