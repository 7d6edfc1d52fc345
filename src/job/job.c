#include "job/job.h"

#include "base/path.h"
#include "base/text.h"
#include "base/thread.h"
#include "compute/cpu.h"
#include "job/non_finite.h"
#include "job/plan_report.h"
#include "job/prepare.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

static double seconds_of(struct timespec time)
{
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static double unix_time(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return seconds_of(now);
}

Job *job_new(const Recipe *recipe, Error *error)
{
    Job *job = calloc(1, sizeof *job);
    if (!job) {
        error_set_memory(error);
        return NULL;
    }
    job->recipe.operation = recipe->operation;
    job->attempt = -1;
    job->queued_at = unix_time();
    if (settings_copy(&job->recipe.settings, &recipe->settings, error))
        return job;
    job_free(job);
    return NULL;
}

void job_free(Job *job)
{
    settings_free(&job->recipe.settings);
    lines_free(&job->plan_warnings);
    lines_free(&job->warnings);
    lines_free(&job->summary);
    lines_free(&job->pruned);
    lines_free(&job->outputs);
    transcript_free(&job->transcript);
    placement_free(&job->placement);
    cJSON_Delete(job->report);
    free(job);
}

static OutputPolicy policy_of(const Settings *settings)
{
    return (OutputPolicy){.replace = settings_given(settings, "force"),
                          .sync = !settings_given(settings, "no-sync")};
}

static Workplace workplace_of(Job *job, Plan *plan, const Device *device, size_t sink)
{
    return (Workplace){&plan->stream, sink, &plan->blocks, device, job->threads, &job->progress};
}

static bool analyse(Job *job, Plan *plan, const Device *device, Error *error)
{
    for (size_t i = 0; i <= plan->stream.sink_count; i++) {
        Analysis *analysis = plan_analysis_at(plan, i);
        if (!analysis || !analysis->run || analysis->done)
            continue;
        job->state = JOB_ANALYSING;
        uint64_t launches = job->placement.usage.launches;
        Workplace place = workplace_of(job, plan, device, i ? i - 1 : 0);
        analysis->done = analysis->run(analysis, &place, error) &&
                         (!analysis->reshapes || job_lay_out_again(&job->recipe, plan, place.sink, error));
        if (!analysis->done)
            return false;
        job->placement.analysed_on_gpu |= job->placement.usage.launches > launches;
    }
    return true;
}

static bool open_outputs(Plan *plan, OutputPolicy policy, Error *error)
{
    for (Sink *sink = plan->stream.sinks; sink < plan->stream.sinks + plan->stream.sink_count; sink++)
        if (!sink->output.path &&
            !output_open(&sink->output, sink->path, sink->layout.file_size, policy, error))
            return false;
    return true;
}

static bool write_with(Job *job, Plan *plan, Device *device, unsigned threads, Error *error)
{
    job->threads = threads;
    if (!device_prepare(device, plan->needs, error) || !analyse(job, plan, device, error) ||
        !open_outputs(plan, policy_of(&job->recipe.settings), error))
        return false;
    job->progress.done = 0;
    job->writing_since = clock_seconds();
    job->state = JOB_WRITING;
    return stream_write(&plan->stream, device, &job->threads, &job->progress, error);
}

/* Lanes are fitted to the GPU's free memory, but another program can take that at any time. */
static bool write_on(Job *job, Plan *plan, Device *device, Error *error)
{
    job->attempts[job->attempt + 1] = *device;
    job->attempt++;
    device->usage = &job->placement.usage;
    bool ok = write_with(job, plan, device, job->placement.threads, error);
    if (!ok && error->kind == ERROR_DEVICE_FULL && job->threads != 1) {
        ok = write_with(job, plan, device, 1, error);
        if (ok)
            lines_add(&job->warnings, "the GPU ran out of memory, so the job started again with one lane");
    }
    if (ok && device_is_gpu(device))
        return placement_note_write(&job->placement, &plan->stream, &job->warnings, error);
    if (!ok && error->kind == ERROR_DEVICE_FULL)
        append(error->message, sizeof error->message, "; the GPU had %s free",
               format_size(device->info.memory_free).text);
    return ok;
}

/* `auto` takes the GPU where that should be faster, and falls back to the CPU. Any other choice is binding.
 */
static bool write_somewhere(Job *job, Plan *plan, double *missed_seconds, Error *error)
{
    DeviceChoice choice;
    Device device;
    Placement *placement = &job->placement;
    if (!device_parse(settings_text(&job->recipe.settings, "device"), &choice, error) ||
        !placement_estimate(placement, plan, &job->recipe.settings, error))
        return false;
    if (choice.kind == DEVICE_AUTO && placement_choose_gpu(placement, plan, missed_seconds, &device)) {
        if (write_on(job, plan, &device, error))
            return true;
        if (!error_is_of_device(error))
            return false;
        lines_add(&job->warnings, "ran on the CPU instead: %s", error->message);
    }
    if ((job->skips_self_test ? device_find : device_open)(&device, choice, error) &&
        write_on(job, plan, &device, error))
        return true;
    device_add_advice(error);
    return false;
}

/* What an output's analysis found goes with that output. This is little work, and on the CPU no failing GPU
 * can cost an output that is whole. */
static bool report(Job *job, Plan *plan, bool written, Error *error)
{
    const Device cpu = {.backend = &cpu_backend}, *last = &job->attempts[GREATER(job->attempt, 0)];
    plan_report_brief(plan, &job->summary);
    job->report = plan_report_json(&job->recipe, plan);
    for (size_t i = 0; written && job->report && i <= plan->stream.sink_count; i++) {
        Analysis *analysis = plan_analysis_at(plan, i);
        if (!analysis)
            continue;
        Workplace place = workplace_of(job, plan, device_is_gpu(last) ? &cpu : last, i ? i - 1 : 0);
        cJSON *findings = cJSON_GetArrayItem(json_get(job->report, "outputs"), (int)place.sink);
        uint64_t bytes = job->progress.total; /* which stay the job's progress */
        if (analysis->conclude && !analysis->conclude(analysis, &place, findings, error))
            return false;
        job->progress.done = job->progress.total = bytes;
        if (i && plan->stream.sink_count > 1 && analysis->notes.count)
            lines_add(&job->summary, "%-8s %s", "in", plan->stream.sinks[place.sink].path);
        lines_extend(&job->summary, &analysis->notes);
        lines_extend_unique(&job->warnings, &analysis->warnings);
    }
    return written && (job->report || fail_memory(error));
}

static bool flush_all(Plan *plan, Output *beside, OutputPolicy policy, Error *error)
{
    bool ok = true;
    for (size_t i = 0; ok && i < plan->input_count; i++)
        ok = tensor_file_check_unchanged(&plan->inputs[i].model->file, error);
    for (size_t i = 0; ok && i < plan->companion_count; i++) {
        const Companion *companion = &plan->companions[i];
        ok = output_open(&beside[i], companion->path, companion->size, policy, error) &&
             output_write(&beside[i], 0, companion->data, companion->size, error) &&
             output_flush(&beside[i], error);
    }
    for (size_t i = 0; ok && i < plan->stream.sink_count; i++)
        ok = output_flush(&plan->stream.sinks[i].output, error);
    return ok;
}

/* Everything that can still fail comes before the first name is taken. */
static bool commit(Job *job, Plan *plan, OutputPolicy policy, Error *error)
{
    Stream *stream = &plan->stream;
    Output *beside = arena_alloc(&stream->arena, plan->companion_count, sizeof *beside);
    if (!beside)
        return fail_memory(error);
    job->state = JOB_SYNCING;
    bool ok = flush_all(plan, beside, policy, error) && progress_check(&job->progress, error);
    for (size_t i = 0; ok && i < stream->sink_count; i++) {
        if ((ok = output_commit(&stream->sinks[i].output, error))) {
            non_finite_report(&stream->sinks[i], &job->tally, &job->warnings);
            lines_add(&job->outputs, "%s", stream->sinks[i].path);
        } else if (i) {
            append(error->message, sizeof error->message, "; the %zu before it are written", i);
        }
    }
    for (size_t i = 0; i < plan->companion_count; i++) {
        if (ok && !output_commit(&beside[i], error))
            lines_add(&job->warnings, "the config was not copied: %s", error->message);
        output_close(&beside[i]);
    }
    return ok;
}

/* One output's failure does not keep the command from the others. */
static bool run_commands(Job *job, Error *error)
{
    const char *command = settings_text(&job->recipe.settings, "exec");
    if (!command || settings_given(&job->recipe.settings, "no-exec"))
        return true;
    job->state = JOB_COMMAND;
    bool ok = true;
    for (size_t i = 0; i < job->outputs.count; i++) {
        Error problem;
        bool stopped = job->progress.cancel;
        char heading[320] = "";
        append(heading, sizeof heading, "[%zu of %zu] %s", i + 1, job->outputs.count,
               path_name(job->outputs.items[i]));
        if (!stopped && job->outputs.count > 1)
            transcript_add(&job->transcript, heading);
        if (stopped)
            error_set(&problem, ERROR_CANCELLED,
                      "cancelled before the command ran on %s; the outputs are written",
                      job->outputs.items[i]);
        else if (command_run(command, job->outputs.items[i], &job->transcript, &job->progress.cancel,
                             &problem))
            continue;
        if (ok || problem.kind == ERROR_CANCELLED)
            *error = problem;
        else
            lines_add(&job->warnings, "%s", problem.message);
        ok = false;
        if (problem.kind == ERROR_CANCELLED)
            break;
    }
    return ok;
}

/* No failure, since the input may be an earlier job's output. */
static void warn_of_changed_inputs(const Job *job, Plan *plan)
{
    for (size_t i = 0; i < plan->input_count; i++) {
        const TensorFile *file = &plan->inputs[i].model->file;
        double changed_at = seconds_of(file->status.st_ctim);
        if (changed_at > job->queued_at && changed_at < job->started_at)
            lines_add(&plan->warnings, "%s was written or replaced while the job was queued", file->path);
    }
}

static bool run_plan(Job *job, Plan *plan, double *missed_seconds, Error *error)
{
    warn_of_changed_inputs(job, plan);
    lines_extend(&job->plan_warnings, &plan->warnings);
    lines_extend(&job->warnings, &plan->warnings);
    lines_extend(&job->pruned, &plan->pruned);
    bool written = (!plan->new_folder || path_make_folders(plan->new_folder, &plan->folders_made, error)) &&
                   write_somewhere(job, plan, missed_seconds, error) && non_finite_check(plan, error);
    if (report(job, plan, written, error) && commit(job, plan, policy_of(&job->recipe.settings), error))
        return true;
    for (size_t i = 0; i < plan->stream.sink_count; i++) {
        output_close(&plan->stream.sinks[i].output);
        analysis_free(plan->stream.sinks[i].analysis); /* which may have a file in the folder */
    }
    if (plan->folders_made)
        path_remove_folders(plan->new_folder, plan->folders_made);
    return false;
}

void job_run(Job *job, double *missed_seconds)
{
    double started = clock_seconds();
    job->started_at = unix_time();
    Plan plan = {0};
    Error *error = &job->error;
    bool ok = progress_check(&job->progress, error) && job_prepare(&job->recipe, &plan, error) &&
              run_plan(job, &plan, missed_seconds, error);
    plan_free(&plan);
    job->seconds = clock_seconds() - started;
    ok = ok && run_commands(job, error);
    job->state = ok ? JOB_DONE : error->kind == ERROR_CANCELLED ? JOB_CANCELLED : JOB_FAILED;
}

bool job_is_over(const Job *job)
{
    return job->state >= JOB_DONE;
}

JobStatus job_status(const Job *job)
{
    JobStatus status = {.state = job->state, .seconds_left = -1};
    int attempt = job->attempt;
    if (attempt < 0)
        return status;
    status.device = &job->attempts[attempt];
    double done = (double)job->progress.done, total = (double)job->progress.total;
    double seconds = status.state > JOB_SYNCING ? job->seconds : clock_seconds() - job->writing_since;
    status.fraction = total > 0 ? done / total : 0;
    status.bytes_per_second = seconds > 0 && status.state >= JOB_WRITING ? done / seconds : 0;
    if (status.state == JOB_WRITING && status.fraction > 0.005)
        status.seconds_left = (total - done) / status.bytes_per_second;
    return status;
}
