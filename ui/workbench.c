/* Start-up, the event loop, and shutting down. */
#include "ui/workbench.h"

#include "base/path.h"
#include "base/signals.h"
#include "base/thread.h"
#include "format/model_files.h"
#include "ui/await.h"
#include "ui/frame.h"
#include "ui/importer.h"
#include "ui/inbox.h"
#include "ui/job_view.h"
#include "ui/preset_saver.h"
#include "ui/rescue.h"
#include "ui/screens.h"
#include "ui/session.h"

#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    PROGRESS_MILLISECONDS = 100,
    MAX_EMPTY_READS = 50
};

typedef struct {
    App app;
    Session session;
    Inbox inbox;
    int signal_fd;
    const Job *announced; /* the last job whose end the user was told of */
    int empty_reads;
    bool hung_up, terminated;
} Workbench;

static void update_screens(App *app)
{
    app->wants_tick = false;
    chores_update(&app->chores);
    await_update(app);
    importer_update(app);
    preset_saver_update(app);
    for (Panel *dialog = app->dialog; dialog; dialog = dialog->below)
        if (dialog->type->update)
            dialog->type->update(dialog);
    for (ScreenId id = 0; id < SCREEN_COUNT; id++)
        if (app->screens[id]->type->update)
            app->screens[id]->type->update(app->screens[id]);
}

/* A lost terminal may send no signal, and only be readable for ever with nothing to read. */
static void read_keys(Workbench *bench, short events)
{
    bench->empty_reads += (events & POLLIN) != 0;
    for (int key; (key = terminal_read_key()) != ERR;) {
        bench->empty_reads = 0;
        inbox_add(&bench->inbox, &bench->app, key);
    }
    bench->hung_up |= events & (POLLHUP | POLLERR | POLLNVAL) || bench->empty_reads > MAX_EMPTY_READS;
}

static void read_signals(Workbench *bench)
{
    for (int number; (number = signals_next(bench->signal_fd));) {
        bench->hung_up |= number == SIGHUP;
        bench->terminated |= number == SIGTERM;
        if (bench->hung_up || bench->terminated)
            continue;
        if (number == SIGWINCH)
            terminal_resize();
        else if (number == SIGTSTP)
            terminal_suspend();
        else if (number == SIGCONT)
            terminal_continue();
        else
            inbox_add(&bench->inbox, &bench->app, KEY_CONTROL('C'));
    }
}

static void notice_ended_jobs(Workbench *bench)
{
    App *app = &bench->app;
    const Job *job = bench->announced ? bench->announced->next : app->queue.first;
    for (; job && job_is_over(job); job = job->next) {
        bench->announced = job;
        job_view_announce(app, job);
        if (job->state == JOB_FAILED && app->intent == QUIT_WHEN_IDLE)
            app->intent = RUNNING; /* stay, so that the failure is seen */
        app_show(app, app->current);
    }
    if (app->intent == QUIT_WHEN_IDLE && !job)
        app->intent = QUIT;
}

/* One poll serves everything, with no timer unless something is in progress. */
static void interact(Workbench *bench)
{
    App *app = &bench->app;
    struct pollfd events[] = {{.fd = STDIN_FILENO, .events = POLLIN},
                              {.fd = bench->signal_fd, .events = POLLIN},
                              {.fd = app->queue.wake_fd, .events = POLLIN},
                              {.fd = app->wake_fd, .events = POLLIN}};
    while (!bench->hung_up && !bench->terminated) {
        do
            update_screens(app);
        while (inbox_deliver(&bench->inbox, app));
        if (app->intent == QUIT)
            break;
        session_update(&bench->session, app);
        bool shown = terminal_take(); /* `fg` may send no signal, so in the background it is asked in turns */
        if (shown)
            frame_draw(app);
        bool ticking = !shown || queue_count_unfinished(&app->queue) || chores_are_running(&app->chores) ||
                       app->wants_tick;
        events[0].fd = shown ? STDIN_FILENO : -1;
        rescue_watch(false, false);
        poll(events, COUNT_OF(events), ticking ? PROGRESS_MILLISECONDS : -1);
        rescue_watch(true, false);
        wake_clear(app->queue.wake_fd);
        wake_clear(app->wake_fd);
        read_signals(bench);
        if (!bench->hung_up && !bench->terminated && terminal_take())
            read_keys(bench, events[0].revents);
        notice_ended_jobs(bench);
    }
}

/* Queued jobs outlive a lost terminal; SIGTERM cancels them. */
static void see_jobs_out(Workbench *bench)
{
    Queue *queue = &bench->app.queue;
    struct pollfd events[] = {{.fd = bench->signal_fd, .events = POLLIN},
                              {.fd = queue->wake_fd, .events = POLLIN}};
    while (queue_count_unfinished(queue)) {
        if (bench->terminated)
            queue_cancel_all(queue);
        poll(events, COUNT_OF(events), PROGRESS_MILLISECONDS);
        wake_clear(queue->wake_fd);
        for (int number; (number = signals_next(bench->signal_fd));)
            bench->terminated |= number == SIGTERM || number == SIGINT;
    }
}

/* With nothing named, Models starts in the first model folder. */
static char *first_folder(const App *app, const Lines *paths)
{
    const Lines *usual = &app->preferences.folders;
    if (!paths->count)
        return realpath(usual->count && path_is_folder(usual->items[0]) ? usual->items[0] : ".", NULL);
    if (path_is_folder(paths->items[0]))
        return realpath(paths->items[0], NULL);
    char *file = path_absolute(paths->items[0]);
    char *folder = file ? path_folder(file) : NULL;
    free(file);
    return folder;
}

static bool create_screens(App *app, const Lines *paths, Error *error)
{
    char *folder = first_folder(app, paths);
    if (!folder)
        return fail_errno(error, "cannot open the folder");
#define SCREEN_MAKER(id, make) make,
    Panel *(*const makers[])(App *) = {SCREENS(SCREEN_MAKER)};
    bool ok = true;
    for (ScreenId id = 0; ok && id < SCREEN_COUNT; id++)
        ok = (app->screens[id] = makers[id](app)) != NULL || fail_memory(error);
    if (ok)
        models_screen_open(app, folder);
    free(folder);
    return ok;
}

static bool open_screens(Workbench *bench, const Lines *paths, Error *error)
{
    App *app = &bench->app;
    if (paths->count > PICK_COUNT)
        return fail_usage(error, "the workbench opens on a folder, a LoRA, a recipe, or up to three models");
    const char *only = paths->count == 1 ? paths->items[0] : NULL;
    bool recipe = only && is_job_file_name(only) && !path_is_folder(only);
    ScreenId first = !paths->count || recipe || (only && path_is_folder(only)) ? SCREEN_MODELS
                     : only && file_is_lora(only)                              ? SCREEN_LORA
                                                                               : SCREEN_MERGE;
    for (size_t i = 0; first == SCREEN_MERGE && i < paths->count; i++)
        if (!picks_read_now(&app->picks, (int)i, paths->items[i], error))
            return false;
    Error problem;
    bool preferred = preferences_load(&app->preferences, &problem);
    if (!create_screens(app, paths, error) ||
        (first == SCREEN_LORA && !lora_screen_open_now(app, only, error)))
        return false;
    session_restore(&bench->session, app, first == SCREEN_MERGE, first == SCREEN_LORA, !paths->count);
    app_show(app, paths->count ? first : app->current);
    if (!preferred)
        app_say(app, STYLE_WARNING, "the settings are ignored: %s", problem.message);
    if (recipe || (only && first == SCREEN_MERGE))
        importer_open_recipe(app, only, !recipe);
    return true;
}

static bool run(Workbench *bench, const Lines *paths, bool mouse, Error *error)
{
    App *app = &bench->app;
    picks_init(&app->picks);
    /* Until the signals are blocked, Ctrl-C ends a start that hangs on a disk. */
    const int signals[] = {SIGINT, SIGTERM, SIGHUP, SIGWINCH, SIGTSTP, SIGCONT, 0};
    bool ok = open_screens(bench, paths, error) && (bench->signal_fd = signals_open(signals, error)) >= 0 &&
              terminal_open(mouse, error);
    if (ok) {
        rescue_watch(true, false);
        interact(bench);
        rescue_watch(true, bench->hung_up || bench->terminated);
        terminal_close();
        rescue_watch(false, false);
    }
    inbox_free(&bench->inbox);
    app->touched &= ok;
    session_finish(&bench->session, app);
    while (app->dialog)
        app_close_dialog(app->dialog, 0);
    for (ScreenId id = 0; id < SCREEN_COUNT; id++)
        app_free_panel(app->screens[id]);
    chores_finish(&app->chores);
    preferences_free(&app->preferences);
    picks_free(&app->picks);
    see_jobs_out(bench);
    if (bench->terminated)
        error_set(error, ERROR_CANCELLED, "terminated");
    return ok && !bench->terminated;
}

bool workbench_run(const Lines *paths, bool mouse, Error *error)
{
    Workbench bench = {.signal_fd = -1};
    bench.app.chores.wake_fd = bench.app.wake_fd = wake_open(error);
    bool ok = bench.app.wake_fd >= 0 && queue_open(&bench.app.queue, error);
    if (ok) {
        ok = run(&bench, paths, mouse, error);
        queue_close(&bench.app.queue);
    }
    if (bench.app.wake_fd >= 0)
        close(bench.app.wake_fd);
    if (bench.signal_fd >= 0)
        close(bench.signal_fd);
    return ok;
}
