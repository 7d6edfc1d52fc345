#include "ui/job_view.h"

#include "base/path.h"
#include "base/text.h"

const char *job_view_name(const Job *job)
{
    const char *output = settings_nth(&job->recipe.settings, "output", 0);
    return output ? path_name(output) : job->recipe.operation->name;
}

const char *job_view_state(JobState state)
{
    static const char *const words[] = {
        [JOB_QUEUED] = "queued",       [JOB_PLANNING] = "starting", [JOB_WRITING] = "writing",
        [JOB_SYNCING] = "syncing",     [JOB_DONE] = "done",         [JOB_FAILED] = "failed",
        [JOB_CANCELLED] = "cancelled",
    };
    return words[state];
}

void job_view_progress(Pen *pen, const Job *job)
{
    JobStatus status = job_status(job);
    int width = pen->end - pen->x;
    pen_put(pen, STYLE_DIM, "job %u  ", job->id);
    pen_name(pen, STYLE_PLAIN, width / 4, job_view_name(job));
    pen->x += 2;
    pen_progress(pen, STYLE_GOOD, GREATER(pen->end - pen->x - 30, 8), status.fraction);
    pen_put(pen, STYLE_BOLD, " %3d%%", (int)(100 * status.fraction));
    if (status.seconds_left >= 0)
        pen_put(pen, STYLE_PLAIN, "  %s/s  %s left", format_size((uint64_t)status.bytes_per_second).text,
                format_duration(status.seconds_left).text);
    else
        pen_put(pen, STYLE_PLAIN, "  %s", job_view_state(status.state));
}

void job_view_announce(App *app, const Job *job)
{
    if (job->state == JOB_FAILED)
        app_say(app, STYLE_BAD, "job %u failed: %s", job->id, job->error.message);
    else if (job->state == JOB_CANCELLED)
        app_say(app, STYLE_WARNING, "job %u %s", job->id, job->error.message);
    else if (job->warnings.count)
        app_say(app, STYLE_WARNING, "job %u done: %s, with %zu warning%s (see Jobs)", job->id,
                job_view_name(job), job->warnings.count, PLURAL(job->warnings.count));
    else if (!queue_count_unfinished(&app->queue)) /* or it would hide the next one's progress */
        app_say(app, STYLE_GOOD, "job %u done: %s, %s in %s on %s", job->id, job_view_name(job),
                format_size(job->progress.total).text, format_duration(job->seconds).text,
                job_status(job).device->id);
}
