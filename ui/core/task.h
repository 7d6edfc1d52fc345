/* Work off the screen thread. After start-up, this is how the workbench reads models and writes files.
 *
 * While a task runs, what it works on is its own, and the screen thread looks only at atomic fields and at
 * what they say is complete. So screens need no locks. */
#pragma once

#include "base/progress.h"
#include "ui/core/panel.h"

#include <pthread.h>

typedef struct Task Task;

typedef struct {
    bool (*run)(Task *task, Error *error); /* on another thread; the rest are optional, and on the screen's */
    void (*done)(Task *task);              /* after each run, unless the task has been dropped */
    void (*destroy)(Task *task);           /* frees what the task owns, but not the task */
    void (*show_progress)(Task *task);     /* before every frame while it runs */
    bool needs_screen;  /* `done` and `show_progress` are put off while a dialog is open or keys are held */
    bool outlives_wait; /* if it is awaited: `done` is called on failure too, and has to drop it */
} TaskType;

/* The first member of the work's own struct. */
struct Task {
    const TaskType *type;
    Panel *owner; /* optional; NULL once that panel has closed */
    Task *source; /* optional: a task that has started and that this one reads, and so outlives it */
    Progress progress;
    bool ok; /* this and the error are readable once it is over */
    Error error;
    App *app;           /* NULL until it first starts */
    char *awaited_path; /* NULL unless keys wait for it */
    double started_at;

    /* The rest is task.c's own. */
    Task *next;
    pthread_t thread;
    atomic_bool finished; /* the thread is about to end */
    bool running, done_is_due, dropped;
    int readers; /* the tasks whose source it is */
};

/* Allocates `size` zeroed bytes, on any thread. They last until task_drop(). */
void *task_new(const TaskType *type, size_t size, Panel *owner);

/* One that is over can be started again. While any runs, the screen is drawn ten times a second. */
void task_start(App *app, Task *task);

/* Also true before its first start. */
bool task_is_over(const Task *task);

/* For work that is usually quick, so that its result is in the next frame. If it ends in time, this calls
 * `done` and returns true. A negative time has no limit. */
bool task_wait(Task *task, int milliseconds);

/* For `run`, when part of its result is ready before the end: has the screen drawn again. */
void task_wake(const Task *task);

/* Never waits: the task is cancelled, and freed once it has stopped. Takes NULL too. */
void task_drop(Task *task);

/* The newest of a type that has started and has not been dropped, or NULL. */
Task *task_find(const App *app, const TaskType *type);

/* Starts work on a file that the next keys depend on, such as picking a model. Those keys are held until it
 * is over, so typing ahead gives the same result on any disk. The task has an owner, and is dropped when it
 * ends. If it fails, its error becomes the message and `done` is not called. */
void task_await(Task *task, const char *path);

/* The task that keys wait for, or NULL. To give up on it, drop it. */
Task *task_awaited(const App *app);

/* Before every frame: makes the callbacks that are due, and frees the dropped tasks that have stopped. */
void tasks_update(App *app);
bool tasks_are_running(const App *app);
void tasks_forget_owner(App *app, const Panel *owner);

/* Drops them all, and waits for them. */
void tasks_finish(App *app);
