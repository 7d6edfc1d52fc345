/* The Jobs screen: the queue, and the selected job's story. */
#include "base/text.h"
#include "ui/dialogs.h"
#include "ui/job_view.h"
#include "ui/list.h"
#include "ui/screens.h"

enum {
    ID_COLUMNS = 5,
    STATE_COLUMNS = 11,
    PERCENT_COLUMNS = 5,
    RATE_COLUMNS = 11,
    TIME_COLUMNS = 8,
    DEVICE_COLUMNS = 9
};

typedef struct {
    Panel panel;
    List list;
} JobsScreen;

static Job *selected_job(const JobsScreen *screen)
{
    Job *job = screen->panel.app->queue.first;
    for (int i = 0; job && i < screen->list.cursor; i++)
        job = job->next;
    return job;
}

/* A new job takes the cursor, since it is the one to watch. */
static void update(Panel *panel)
{
    List *list = &((JobsScreen *)panel)->list;
    if (list->count != (int)panel->app->queue.count) {
        list->count = (int)panel->app->queue.count;
        list->cursor = list->count - 1;
    }
}

static void move_cursor(Panel *panel, int motion)
{
    list_move(&((JobsScreen *)panel)->list, (Motion)motion);
}

static void cancel(Panel *panel, int unused)
{
    (void)unused;
    Job *job = selected_job((JobsScreen *)panel);
    if (job && job_is_over(job))
        app_say(panel->app, STYLE_DIM, "job %u has ended already", job->id);
    else if (job)
        queue_cancel(&panel->app->queue, job);
}

/* Spaced, so that a list wraps between its values. */
static void describe_setting(const Setting *setting, Lines *lines)
{
    char text[MAX_BLOCKS * sizeof(Label)] = "";
    size_t used = 0;
    for (const char *next = *setting->text ? setting->text : "yes"; *next && used < sizeof text - 1; next++) {
        text[used++] = *next;
        if (*next == ',' && setting->option->type == OPTION_WEIGHTS && used < sizeof text - 1)
            text[used++] = ' ';
    }
    lines_add(lines, "%-8s %s", setting->option->name, text);
}

/* Returns how many of the lines, from the first, are errors or warnings. */
static size_t describe(const Job *job, Lines *lines)
{
    bool over = job_is_over(job);
    if (over && job->state == JOB_FAILED)
        lines_add(lines, "%-8s %s", "error", job->error.message);
    for (size_t i = 0; over && i < job->warnings.count; i++)
        lines_add(lines, "%-8s %s", "warning", job->warnings.items[i]);
    size_t troubles = lines->count;

    const Settings *settings = &job->recipe.settings;
    const Device *device = job_status(job).device;
    if (device)
        lines_add(lines, "%-8s %s (%s)", "device", device->id, device->info.name);
    if (over && job->why_not_gpu)
        lines_add(lines, "%-8s %s", "no GPU", job->why_not_gpu);
    if (over && job->summary.count)
        lines_extend(lines, &job->summary);
    else
        for (size_t i = 0; i < settings->operands.count; i++)
            lines_add(lines, "%-8s %s",
                      settings->operands.count > 1 ? (char[]){(char)('A' + i), '\0'} : "input",
                      settings->operands.items[i]);
    for (size_t i = 0; i < settings->count; i++)
        if (settings->items[i].option->flags & OPTION_STORED)
            describe_setting(&settings->items[i], lines);
    return troubles;
}

static void open_details(Panel *panel, int unused)
{
    (void)unused;
    const Job *job = selected_job((JobsScreen *)panel);
    Lines lines = {0};
    if (job) {
        describe(job, &lines);
        pager_open(panel, "Job", lines, true);
    }
}

static void mouse(Panel *panel, Mouse event)
{
    if (list_mouse(&((JobsScreen *)panel)->list, event))
        open_details(panel, 0);
}

static void draw_job(Pen *pen, const Job *job, int name_columns, int bar_columns)
{
    JobStatus status = job_status(job);
    bool warned = status.state == JOB_DONE && job->warnings.count;
    Style style = status.state == JOB_FAILED                ? STYLE_BAD
                  : status.state == JOB_CANCELLED || warned ? STYLE_WARNING
                  : status.state == JOB_DONE                ? STYLE_GOOD
                                                            : STYLE_ACCENT;
    pen_cell(pen, STYLE_DIM, -ID_COLUMNS, "%u  ", job->id);
    int after = pen->x + name_columns;
    pen_name(pen, STYLE_PLAIN, name_columns - 1, job_view_name(job));
    pen->x = after;
    pen_cell(pen, style, STATE_COLUMNS, "%s%s", job_view_state(status.state), warned ? " (!)" : "");
    if (status.state == JOB_FAILED)
        pen_put(pen, STYLE_BAD, "%s", job->error.message);
    if (status.state == JOB_FAILED || !status.device)
        return;
    pen_progress(pen, style, bar_columns, status.fraction);
    pen_cell(pen, STYLE_PLAIN, -PERCENT_COLUMNS, "%d%%", (int)(100 * status.fraction));
    pen_cell(pen, STYLE_PLAIN, -RATE_COLUMNS, "%s/s", format_size((uint64_t)status.bytes_per_second).text);
    double seconds = status.state >= JOB_DONE ? job->seconds : status.seconds_left;
    pen_cell(pen, STYLE_PLAIN, -TIME_COLUMNS, "%s%s", status.state < JOB_DONE && seconds >= 0 ? "~" : "",
             seconds >= 0 ? format_duration(seconds).text : "");
    pen_put(pen, STYLE_PLAIN, "  %s", status.device->id);
}

static void draw_details(const Job *job, Rect area)
{
    draw_rule(rect_take_top(&area, 1), 0, job_view_name(job));
    area = rect_inset(area, 1, 0);
    Lines lines = {0};
    size_t troubles = describe(job, &lines);
    for (size_t i = 0; i < lines.count; i++) {
        Style style = i >= troubles                        ? STYLE_PLAIN
                      : i == 0 && job->state == JOB_FAILED ? STYLE_BAD
                                                           : STYLE_WARNING;
        rect_take_top(&area, draw_labelled(area, 0, style, lines.items[i]));
    }
    lines_free(&lines);
}

static void draw(Panel *panel, Rect area)
{
    JobsScreen *screen = (JobsScreen *)panel;
    if (!panel->app->queue.first) {
        draw_wrapped(rect_inset(area, 2, 2), 0, STYLE_DIM,
                     "No jobs yet. Pick models in Models, shape the weights in Merge, and press r there.");
        return;
    }
    int flexible = area.width - ID_COLUMNS - STATE_COLUMNS - PERCENT_COLUMNS - RATE_COLUMNS - TIME_COLUMNS -
                   DEVICE_COLUMNS;
    int bar_columns = flexible / 3, name_columns = flexible - bar_columns;
    Pen pen = pen_at(rect_take_top(&area, 2), 1);
    pen_put(&pen, STYLE_DIM, "%*s%-*s%-*s%-*s%*s%*s  device", ID_COLUMNS, "job  ", name_columns, "output",
            STATE_COLUMNS, "state", bar_columns + PERCENT_COLUMNS, "progress", RATE_COLUMNS, "rate",
            TIME_COLUMNS, "time");

    Rect rows = rect_take_top(&area, CLAMP(screen->list.count + 1, 4, area.height * 2 / 5));
    int end = list_place(&screen->list, rows), index = 0;
    for (const Job *job = panel->app->queue.first; index < end; job = job->next, index++) {
        if (index < screen->list.top)
            continue;
        pen = pen_for_item(rows, index - screen->list.top, index == screen->list.cursor);
        draw_job(&pen, job, name_columns, bar_columns);
    }
    draw_details(selected_job(screen), area);
}

static const Binding keys[] = {
    MOTION_BINDINGS(move_cursor, 'k', 'j'),
    {{'\n'}, open_details, 0, "show all of the job's details", "details"},
    {{'x', 'c', KEY_DC}, cancel, 0, "cancel the job; it leaves nothing behind", "cancel"},
    {.run = NULL},
};

static const PanelType jobs_type = {
    .title = "Jobs", .keys = keys, .draw = draw, .mouse = mouse, .update = update};

Panel *jobs_screen_new(App *app)
{
    return app_new_panel(app, &jobs_type, sizeof(JobsScreen));
}
