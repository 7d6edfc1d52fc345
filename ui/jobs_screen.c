/* The Jobs screen: this session's queue among the jobs of all others, and the selected job's story. */
#include "base/text.h"
#include "base/thread.h"
#include "job/history.h"
#include "ui/dialogs.h"
#include "ui/errand.h"
#include "ui/job_view.h"
#include "ui/list.h"
#include "ui/screens.h"

#include <stdlib.h>
#include <string.h>

#define REREAD_SECONDS 0.5

/* One of the two is set. */
typedef struct {
    Job *own;
    const JobRecord *other;
} Row;

typedef struct {
    Panel panel;
    List list;
    Row *rows;
    unsigned own_count;
    History history, fresh;
    Errand reader;
    bool wanted; /* a new reading */
    double read_at;
} JobsScreen;

static unsigned id_of(Row row)
{
    return row.own ? row.own->id : row.other->id;
}

/* `live` holds the record of an own job, and is to be freed. */
static const JobRecord *record_of(Row row, bool details, JobRecord *live)
{
    *live = (JobRecord){0};
    if (row.own)
        record_of_job(row.own, details, live);
    return row.own ? live : row.other;
}

/* The cursor keeps its job, or with none goes to the newest. */
static void arrange(JobsScreen *screen, unsigned selected)
{
    const Queue *queue = &screen->panel.app->queue;
    const JobRecord *other = screen->history.items, *end = other ? other + screen->history.count : NULL;
    List *list = &screen->list;
    free(screen->rows);
    screen->rows = calloc(screen->history.count + queue->count + 1, sizeof *screen->rows);
    screen->own_count = queue->count;
    list->count = 0;
    list->cursor = -1;
    for (Job *own = queue->first; screen->rows && (own || other != end); list->count++) {
        Row row = own && (other == end || own->id <= other->id) ? (Row){.own = own} : (Row){.other = other};
        screen->rows[list->count] = row;
        list->cursor = id_of(row) == selected ? list->count : list->cursor;
        if (other != end && other->id == id_of(row))
            other++;
        own = row.own ? own->next : own;
    }
    list->cursor = list->cursor < 0 ? GREATER(list->count - 1, 0) : list->cursor;
}

static void read_history(void *history)
{
    Error ignored;
    history_read(history, &ignored);
}

/* The other screens need only the names that other sessions are about to take. */
static void read_unfinished(void *history)
{
    Error ignored;
    history_read_unfinished(history, &ignored);
}

static bool others_are_running(const JobsScreen *screen)
{
    bool running = false;
    for (int i = 0; i < screen->list.count; i++)
        running |= !screen->rows[i].own && screen->rows[i].other->state < JOB_DONE;
    return running;
}

bool jobs_screen_awaits(const App *app, const char *path)
{
    const JobsScreen *screen = (const JobsScreen *)app->screens[SCREEN_JOBS];
    for (int i = 0; i < screen->list.count; i++) {
        const JobRecord *other = screen->rows[i].own ? NULL : screen->rows[i].other;
        if (other && other->state < JOB_DONE && other->output && strcmp(other->output, path) == 0)
            return true;
    }
    return false;
}

/* A new job takes the cursor, since it is the one to watch. */
static void update(Panel *panel)
{
    JobsScreen *screen = (JobsScreen *)panel;
    App *app = panel->app;
    if (screen->own_count != app->queue.count)
        arrange(screen, app->queue.last->id);
    if (errand_collect(&screen->reader, 0)) {
        unsigned selected = screen->list.count ? id_of(screen->rows[screen->list.cursor]) : 0;
        history_free(&screen->history);
        screen->history = screen->fresh;
        arrange(screen, selected);
        if (app->current != SCREEN_JOBS && others_are_running(screen))
            app_show(app, app->current); /* whose output's name may be spoken for */
    }
    bool watching = app->current == SCREEN_JOBS && others_are_running(screen);
    app->wants_tick |= watching;
    if (!screen->reader.busy &&
        (screen->wanted || (watching && clock_seconds() > screen->read_at + REREAD_SECONDS))) {
        screen->wanted = false;
        screen->read_at = clock_seconds();
        errand_start(&screen->reader, app->current == SCREEN_JOBS ? read_history : read_unfinished,
                     &screen->fresh, app->wake_fd);
    }
}

static void look_again(Panel *panel)
{
    ((JobsScreen *)panel)->wanted = true;
}

static void move_cursor(Panel *panel, int motion)
{
    list_move(&((JobsScreen *)panel)->list, (Motion)motion);
}

static void cancel(Panel *panel, int unused)
{
    (void)unused;
    JobsScreen *screen = (JobsScreen *)panel;
    if (!screen->list.count)
        return;
    Row row = screen->rows[screen->list.cursor];
    Error error;
    if (row.own && job_is_over(row.own))
        app_say(panel->app, STYLE_DIM, "job %u has ended already", row.own->id);
    else if (row.own)
        queue_cancel(&panel->app->queue, row.own);
    else if (!history_cancel(row.other->id, &error))
        app_say(panel->app, STYLE_DIM, "%s", error.message);
    look_again(panel);
}

static void open_details(Panel *panel, int unused)
{
    (void)unused;
    const JobsScreen *screen = (JobsScreen *)panel;
    if (!screen->list.count)
        return;
    JobRecord live;
    Lines lines = {0};
    lines_extend(&lines, &record_of(screen->rows[screen->list.cursor], true, &live)->details);
    record_free(&live);
    pager_open(panel, "Job", lines, true);
}

static void mouse(Panel *panel, Mouse event)
{
    if (list_mouse(&((JobsScreen *)panel)->list, event))
        open_details(panel, 0);
}

static void draw(Panel *panel, Rect area)
{
    JobsScreen *screen = (JobsScreen *)panel;
    if (!screen->list.count) {
        draw_wrapped(
            rect_inset(area, 2, 2), 0, STYLE_DIM,
            screen->reader.busy
                ? ""
                : "No jobs yet. Pick models in Models, shape the weights in Merge, and press r there.");
        return;
    }
    Pen pen = pen_at(rect_take_top(&area, 2), 1);
    job_view_row(&pen, NULL);
    Rect rows = rect_take_top(&area, CLAMP(screen->list.count + 1, 4, area.height * 2 / 5));
    int end = list_place(&screen->list, rows);
    JobRecord live;
    for (int i = screen->list.top; i < end; i++) {
        pen = pen_for_item(rows, i - screen->list.top, i == screen->list.cursor);
        job_view_row(&pen, record_of(screen->rows[i], false, &live));
        record_free(&live);
    }
    Row selected = screen->rows[screen->list.cursor];
    job_view_details(area, record_of(selected, true, &live), selected.own != NULL);
    record_free(&live);
}

static void destroy(Panel *panel)
{
    JobsScreen *screen = (JobsScreen *)panel;
    if (errand_collect(&screen->reader, -1))
        history_free(&screen->fresh);
    history_free(&screen->history);
    free(screen->rows);
}

static const Binding keys[] = {
    MOTION_BINDINGS(move_cursor, 'k', 'j'),
    {{'\n'}, open_details, 0, "show all of the job's details", "details"},
    {{'x', 'c', KEY_DC},
     cancel,
     0,
     "cancel the job, in whichever session; it leaves nothing behind",
     "cancel"},
    {.run = NULL},
};

static const PanelType jobs_type = {.title = "Jobs",
                                    .keys = keys,
                                    .draw = draw,
                                    .destroy = destroy,
                                    .mouse = mouse,
                                    .update = update,
                                    .refresh = look_again};

Panel *jobs_screen_new(App *app)
{
    Panel *panel = app_new_panel(app, &jobs_type, sizeof(JobsScreen));
    if (panel)
        look_again(panel);
    return panel;
}
