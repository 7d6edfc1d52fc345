/* Two threads: one runs the jobs, and one records them in the history and hears other processes' requests to
 * cancel. */
#include "job/queue.h"

#include "base/thread.h"
#include "job/history.h"

#include <unistd.h>

enum {
    FOLLOW_NANOSECONDS = 100000000,
    MAX_UNFINISHED = 200 /* each holds a descriptor, of which the running job must not go short */
};

/* Waits for the next job that was not cancelled. NULL once the queue closes and none is left. */
static Job *take_job(Queue *queue)
{
    pthread_mutex_lock(&queue->lock);
    Job *job = NULL;
    while (!job && (queue->waiting || !queue->closing)) {
        if (!queue->waiting) {
            pthread_cond_wait(&queue->changed, &queue->lock);
            continue;
        }
        if (queue->waiting->state == JOB_QUEUED) {
            job = queue->waiting;
            job->state = JOB_PLANNING;
        }
        queue->waiting = queue->waiting->next;
    }
    pthread_mutex_unlock(&queue->lock);
    return job;
}

static void *run_jobs(void *argument)
{
    Queue *queue = argument;
    double missed_seconds = 0;
    for (Job *job; (job = take_job(queue));) {
        job_run(job, &missed_seconds);
        wake_signal(queue->wake_fd);
        pthread_mutex_lock(&queue->lock);
        pthread_cond_broadcast(&queue->changed);
        pthread_mutex_unlock(&queue->lock);
    }
    return NULL;
}

/* Returns the first job whose end is not recorded yet. */
static Job *follow_jobs(Queue *queue, Job *from)
{
    Job *open = NULL;
    for (Job *job = from; job; job = job->next) {
        if (history_follow(job) && !job->progress.cancel) {
            queue_cancel(queue, job);
            wake_signal(queue->wake_fd);
        }
        open = open || job->history.fd < 0 ? open : job;
    }
    return open;
}

/* It has a timer only while there is a job to follow. */
static void *record_jobs(void *argument)
{
    Queue *queue = argument;
    pthread_mutex_lock(&queue->lock);
    for (Job *open = NULL, *seen = NULL; open || seen != queue->last || !queue->closing;) {
        struct timespec until;
        clock_gettime(CLOCK_REALTIME, &until);
        until.tv_sec += (until.tv_nsec + FOLLOW_NANOSECONDS) / 1000000000;
        until.tv_nsec = (until.tv_nsec + FOLLOW_NANOSECONDS) % 1000000000;
        if (seen == queue->last && !open)
            pthread_cond_wait(&queue->changed, &queue->lock);
        else if (seen == queue->last && !job_is_over(open))
            pthread_cond_timedwait(&queue->changed, &queue->lock, &until);
        Job *from = open ? open : seen ? seen->next : queue->first;
        seen = queue->last;
        pthread_mutex_unlock(&queue->lock);
        open = follow_jobs(queue, from);
        pthread_mutex_lock(&queue->lock);
    }
    pthread_mutex_unlock(&queue->lock);
    return NULL;
}

static void stop_threads(Queue *queue, bool recorder)
{
    pthread_mutex_lock(&queue->lock);
    queue->closing = true;
    pthread_cond_broadcast(&queue->changed);
    pthread_mutex_unlock(&queue->lock);
    pthread_join(queue->thread, NULL);
    if (recorder)
        pthread_join(queue->recorder, NULL);
}

bool queue_open(Queue *queue, Error *error)
{
    *queue = (Queue){
        .wake_fd = wake_open(error), .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    if (queue->wake_fd < 0)
        return false;
    bool running = thread_start(&queue->thread, run_jobs, queue, error);
    if (running && thread_start(&queue->recorder, record_jobs, queue, error))
        return true;
    if (running)
        stop_threads(queue, false);
    close(queue->wake_fd);
    return false;
}

Job *queue_add(Queue *queue, const Recipe *recipe, Error *error)
{
    bool fits = queue_count_unfinished(queue) < MAX_UNFINISHED ||
                fail(error, "the queue is full at %d jobs; try again when some are done", MAX_UNFINISHED);
    if (!fits)
        return NULL;
    Job *job = job_new(recipe);
    history_begin(job, queue->last ? queue->last->id + 1 : 1);
    queue->count++;
    pthread_mutex_lock(&queue->lock);
    if (queue->last)
        queue->last->next = job;
    else
        queue->first = job;
    queue->last = job;
    if (!queue->waiting)
        queue->waiting = job;
    pthread_cond_broadcast(&queue->changed);
    pthread_mutex_unlock(&queue->lock);
    return job;
}

void queue_cancel(Queue *queue, Job *job)
{
    pthread_mutex_lock(&queue->lock);
    job->progress.cancel = true;
    if (job->state == JOB_QUEUED) {
        progress_check(&job->progress, &job->error);
        job->state = JOB_CANCELLED;
    }
    pthread_mutex_unlock(&queue->lock);
}

void queue_cancel_all(Queue *queue)
{
    for (Job *job = queue->first; job; job = job->next)
        queue_cancel(queue, job);
}

unsigned queue_count_unfinished(const Queue *queue)
{
    unsigned count = 0;
    for (const Job *job = queue->first; job; job = job->next)
        count += !job_is_over(job);
    return count;
}

void queue_close(Queue *queue)
{
    stop_threads(queue, true);
    close(queue->wake_fd);
    for (Job *job = queue->first, *next; job; job = next) {
        next = job->next;
        job_free(job);
    }
}
