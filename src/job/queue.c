#include "job/queue.h"

#include "base/thread.h"

#include <unistd.h>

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
    for (Job *job; (job = take_job(queue));) {
        job_run(job);
        wake_signal(queue->wake_fd);
    }
    return NULL;
}

bool queue_open(Queue *queue, Error *error)
{
    *queue = (Queue){
        .wake_fd = wake_open(error), .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    if (queue->wake_fd < 0)
        return false;
    if (thread_start(&queue->thread, run_jobs, queue, error))
        return true;
    close(queue->wake_fd);
    return false;
}

Job *queue_add(Queue *queue, const Recipe *recipe, bool gpu_is_warm, Error *error)
{
    Job *job = job_new(recipe, gpu_is_warm, error);
    if (!job)
        return NULL;
    job->id = ++queue->count;
    pthread_mutex_lock(&queue->lock);
    *(queue->last ? &queue->last->next : &queue->first) = job;
    queue->last = job;
    if (!queue->waiting)
        queue->waiting = job;
    pthread_cond_signal(&queue->changed);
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
    pthread_mutex_lock(&queue->lock);
    queue->closing = true;
    pthread_cond_signal(&queue->changed);
    pthread_mutex_unlock(&queue->lock);
    pthread_join(queue->thread, NULL);
    close(queue->wake_fd);
    for (Job *job = queue->first, *next; job; job = next) {
        next = job->next;
        job_free(job);
    }
}
