/* What every command that writes a model ends in: show the plan, or queue the job, watch it and report. */
#include "base/signals.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/internal.h"
#include "cli/print.h"
#include "job/plan_report.h"
#include "job/prepare.h"
#include "job/queue.h"

#include <poll.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

enum {
    PRUNED_SHOWN = 10
};

static bool show_plan(const Recipe *recipe, Error *error)
{
    Plan plan;
    Placement placement = {0};
    bool placed = !writes_recipe(&recipe->settings);
    bool ok = job_prepare(recipe, &plan, error) &&
              (!placed || placement_estimate(&placement, &plan, &recipe->settings, error));
    if (ok)
        print_warnings(&plan.warnings);
    if (ok && settings_given(&recipe->settings, "json")) {
        cJSON *json = plan_report_json(&plan);
        if (placed)
            placement_put_json(&placement, json);
        cJSON_AddItemToObject(json, "warnings", json_from_lines(&plan.warnings));
        print_json(json);
    } else if (ok) {
        Lines lines = {0};
        plan_report_lines(recipe, &plan, &lines);
        if (placed)
            placement_explain(&placement, &lines);
        print_lines(&lines);
        lines_free(&lines);
    }
    plan_free(&plan);
    return ok;
}

static void show_progress(const Job *job)
{
    JobStatus status = job_status(job);
    char remark[96] = "";
    if (status.seconds_left >= 0)
        append(remark, sizeof remark, "%s/s  %s left", format_size((uint64_t)status.bytes_per_second).text,
               format_duration(status.seconds_left).text);
    if (status.state == JOB_ANALYSING)
        append(remark, sizeof remark, "analysing");
    if (status.state == JOB_SYNCING)
        append(remark, sizeof remark, "waiting for the disk");
    watch_show(status.fraction, remark);
}

/* Standard output is kept to its one line for --json. */
static size_t show_printed(Job *job, size_t from)
{
    Lines lines = {0};
    size_t next = transcript_read(&job->transcript, from, &lines);
    for (size_t i = 0; i < lines.count; i++)
        print_line(settings_given(&job->recipe.settings, "json") ? stderr : stdout, "%s", lines.items[i]);
    fflush(stdout);
    lines_free(&lines);
    return next;
}

/* The plan's warnings come while there is still time for Ctrl-C. */
static void watch(Queue *queue, Job *job, int signal_fd, Verbosity verbosity)
{
    size_t warned = 0, printed = 0;
    struct pollfd events[] = {{.fd = queue->wake_fd, .events = POLLIN}, {.fd = signal_fd, .events = POLLIN}};
    for (JobState state = JOB_QUEUED; state < JOB_DONE;) {
        if (state < JOB_COMMAND)
            show_progress(job);
        poll(events, COUNT_OF(events), PROGRESS_MILLISECONDS);
        int number = signals_next(signal_fd);
        if (number && number != SIGHUP) /* a job outlives its connection */
            queue_cancel(queue, job);
        state = job->state;
        const Lines *known = state >= JOB_DONE        ? &job->warnings
                             : state >= JOB_ANALYSING ? &job->plan_warnings
                                                      : &(Lines){0};
        if (warned < known->count || state >= JOB_COMMAND)
            watch_show(0, NULL);
        for (; verbosity != SAY_ERRORS && warned < known->count; warned++)
            print_warning(known->items[warned]);
        printed = show_printed(job, printed);
    }
}

static cJSON *result_json(const Job *job, const Device *device)
{
    cJSON *json = cJSON_Duplicate(job->report, true);
    json_add_number(json, "job", job->id);
    cJSON_AddItemToObject(json, "warnings", json_from_lines(&job->warnings));
    if (!device)
        return json; /* it has written recipes */
    cJSON_AddStringToObject(json, "device", device->id);
    cJSON_AddStringToObject(json, "device_name", device->info.name);
    placement_put_json(&job->placement, json);
    json_add_number(json, "threads", job->threads);
    cJSON_AddNumberToObject(json, "seconds", job->seconds);
    json_add_number(json, "nan", (double)job->non_finite.nan);
    json_add_number(json, "inf", (double)job->non_finite.inf);
    json_add_number(json, "overflow", (double)job->non_finite.overflow);
    return json;
}

static bool show_result(const Job *job, Verbosity verbosity, Error *error)
{
    if (job->placement.why_not_gpu && verbosity == SAY_ALL)
        print_line(stderr, "sdbench: using the CPU: %s", job->placement.why_not_gpu);

    if (job->state != JOB_DONE) {
        *error = job->error;
        return false;
    }
    JobStatus status = job_status(job);
    if (settings_given(&job->recipe.settings, "json")) {
        print_json(result_json(job, status.device));
        return true;
    }
    if (verbosity != SAY_ALL)
        return true;
    if (writes_recipe(&job->recipe.settings)) {
        print_lines(&job->summary);
        return true;
    }
    if (job->progress.total == 0) {
        print_line(stdout, "nothing to write: the files are there already (--force writes them again)");
        return true;
    }
    print_lines(&job->summary);
    for (size_t i = 0; i < MIN(job->pruned.count, PRUNED_SHOWN); i++)
        print_line(stdout, "%-8s %s", "pruned", job->pruned.items[i]);
    if (job->pruned.count > PRUNED_SHOWN)
        print_line(stdout, "%-8s and %zu more, which --dry-run and --json list", "",
                   job->pruned.count - PRUNED_SHOWN);
    print_line(stdout, "%-8s in %s, %s/s, on %s (%s, %u thread%s)", "written",
               format_duration(job->seconds).text, format_size((uint64_t)status.bytes_per_second).text,
               status.device->id, status.device->info.name, job->threads, PLURAL(job->threads));
    Lines placed = {0};
    placement_describe(&job->placement, &placed);
    print_lines(&placed);
    lines_free(&placed);
    return true;
}

bool command_run_recipe(const Recipe *recipe, Verbosity verbosity, Error *error)
{
    if (settings_given(&recipe->settings, "dry-run"))
        return show_plan(recipe, error);
    int signal_fd = signals_open((const int[]){SIGINT, SIGTERM, SIGHUP, 0}, error);
    if (signal_fd < 0)
        return false;
    Queue queue;
    bool ok = queue_open(&queue, error);
    if (ok) {
        Job *job = queue_add(&queue, recipe, error);
        if (job)
            watch(&queue, job, signal_fd, verbosity);
        ok = job && show_result(job, verbosity, error);
        queue_close(&queue);
    }
    close(signal_fd);
    return ok;
}
