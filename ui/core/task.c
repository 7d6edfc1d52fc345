/* Runs each task on a thread of its own, and keeps them all in a list, the newest first. */
#include "ui/core/task.h"

#include "base/memory.h"
#include "base/path.h"
#include "base/text.h"
#include "base/thread.h"
#include "ui/core/app.h"

#include <assert.h>
#include <stdlib.h>
#include <time.h>

/* An awaited file that comes this fast is waited for, so that no frame shows the state in between. */
enum {
    QUICK_MILLISECONDS = 20
};

void *task_new(const TaskType *type, size_t size, Panel *owner)
{
    assert(size >= sizeof(Task));
    Task *task = xcalloc(1, size);
    task->type = type;
    task->owner = owner;
    return task;
}

void task_wake(const Task *task)
{
    wake_signal(task->app->wake_fd);
}

static void *perform(void *argument)
{
    Task *task = argument;
    task->ok = task->type->run(task, &task->error);
    task->finished = true;
    task_wake(task);
    return NULL;
}

void task_start(App *app, Task *task)
{
    assert(!task->running && !task->dropped);
    assert(!task->source || task->source->app);
    if (!task->app) {
        task->app = app;
        task->next = app->tasks;
        app->tasks = task;
        if (task->source)
            task->source->readers++;
    }
    task->finished = false;
    task->done_is_due = true;
    task->started_at = clock_seconds();
    Error ignored;
    task->running = thread_start(&task->thread, perform, task, &ignored);
    if (!task->running)
        perform(task); /* without a thread the screen stalls, but the work is done */
}

bool task_is_over(const Task *task)
{
    return !task->running;
}

static bool join_within(pthread_t thread, int milliseconds)
{
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    long nanoseconds = until.tv_nsec + 1000000L * milliseconds;
    until = (struct timespec){until.tv_sec + nanoseconds / 1000000000, nanoseconds % 1000000000};
    return pthread_timedjoin_np(thread, NULL, &until) == 0;
}

/* Joining the thread is what hands its results to the screen thread. */
static void join(Task *task, int milliseconds)
{
    if (task->running && (task->finished || milliseconds < 0)) {
        pthread_join(task->thread, NULL);
        task->running = false;
    } else if (task->running && milliseconds) {
        task->running = !join_within(task->thread, milliseconds);
    }
}

static bool may_call_back(const Task *task)
{
    bool put_off =
        task->type->needs_screen && !task->awaited_path && (task->app->dialog || task_awaited(task->app));
    return !task->dropped && !put_off;
}

/* Returns whether `done` was due. */
static bool deliver(Task *task)
{
    if (task->running || !task->done_is_due || !may_call_back(task))
        return false;
    task->done_is_due = false;
    if (task->type->outlives_wait) {
        free(task->awaited_path);
        task->awaited_path = NULL;
    }
    const char *path = task->awaited_path, *message = task->error.message;
    if (path) {
        task->dropped = true; /* first, since `done` may await another file */
        task->app->touched = true;
    }
    if (path && !task->ok)
        app_say(task->app, STYLE_BAD, "%s",
                message + (starts_with(message, path) ? path_name(path) - path : 0));
    else if (task->type->done)
        task->type->done(task);
    return true;
}

bool task_wait(Task *task, int milliseconds)
{
    join(task, milliseconds);
    deliver(task);
    return task_is_over(task);
}

static void free_task(Task *task)
{
    if (task->type->destroy)
        task->type->destroy(task);
    free(task->awaited_path);
    free(task);
}

/* One that is in the list stays there until reap(), so callbacks may drop any task. */
void task_drop(Task *task)
{
    if (task && task->app) {
        task->dropped = true;
        task->progress.cancel = true;
    } else if (task) {
        free_task(task);
    }
}

Task *task_find(const App *app, const TaskType *type)
{
    Task *task = app->tasks;
    while (task && (task->dropped || task->type != type))
        task = task->next;
    return task;
}

void task_await(Task *task, const char *path)
{
    assert(task->owner && !task->awaited_path);
    App *app = task->owner->app;
    task_drop(task_awaited(app));
    task->awaited_path = xstrdup(path);
    task_start(app, task);
    join(task, QUICK_MILLISECONDS);
}

Task *task_awaited(const App *app)
{
    Task *task = app->tasks;
    while (task && (task->dropped || !task->awaited_path))
        task = task->next;
    return task;
}

/* A task comes before its source in the list, so one pass frees both. */
static void reap(App *app, int milliseconds)
{
    for (Task **link = &app->tasks, *task; (task = *link);) {
        join(task, milliseconds);
        if (task->running || !task->dropped || task->readers) {
            link = &task->next;
            continue;
        }
        *link = task->next;
        if (task->source)
            task->source->readers--;
        free_task(task);
    }
}

void tasks_update(App *app)
{
    reap(app, 0);
    /* A callback may start a task that is over at once, or let go of the keys, so each starts a new pass. */
    for (Task *task = app->tasks; task;)
        task = deliver(task) ? app->tasks : task->next;
    for (Task *task = app->tasks; task; task = task->next)
        if (task->running && task->type->show_progress && may_call_back(task))
            task->type->show_progress(task);
}

bool tasks_are_running(const App *app)
{
    const Task *task = app->tasks;
    while (task && task_is_over(task))
        task = task->next;
    return task != NULL;
}

void tasks_forget_owner(App *app, const Panel *owner)
{
    for (Task *task = app->tasks; task; task = task->next)
        if (task->owner == owner)
            task->owner = NULL;
}

void tasks_finish(App *app)
{
    for (Task *task = app->tasks; task; task = task->next) {
        task->dropped = true;
        task->progress.cancel = true;
    }
    reap(app, -1);
    assert(!app->tasks);
}
