/* Estimates a job on each device for `auto`, and reports what ran where. */
#include "job/placement.h"
#include "base/memory.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define COST_VARIABLE "SDBENCH_GPU_COST"

/* The estimates are rough, and the CPU takes nothing from a renderer, so a close call goes to the CPU. */
#define GPU_MARGIN 1.2

enum {
    NAMES_SHOWN = 3
};

bool placement_estimate(Placement *placement, const Plan *plan, const Settings *settings, Error *error)
{
    if (!device_parse(settings_text(settings, "device"), &placement->choice, error))
        return false;
    const char *text = getenv(COST_VARIABLE);
    double cost = 1;
    placement->is_automatic = placement->choice.kind == DEVICE_AUTO;
    bool valid = !text || !*text || (parse_number(text, &cost) && cost >= 0);
    cost = valid ? cost : 1;
    if (!valid && placement->is_automatic)
        return fail_usage(error, COST_VARIABLE " is \"%.40s\", but must be a number of 0 or more", text);
    Work work = {0};
    stream_estimate(&plan->stream, &work);
    for (size_t i = 0; i < plan->step_count; i++) {
        const Analysis *analysis = plan_analysis_at(plan, i);
        if (analysis && analysis->estimate)
            analysis->estimate(analysis, &work);
    }
    placement->has_arithmetic = work.values > 0 || work.seconds > 0;
    placement->threads = (unsigned)settings_integer(settings, "threads");
    placement->estimate = work_seconds(&work, plan->graph.needs, placement->threads);
    placement->estimate.gpu *= cost;
    placement->estimate.start_up *= cost;
    return true;
}

static double seconds_saved(const Seconds *estimate)
{
    return estimate->cpu - GPU_MARGIN * estimate->gpu;
}

static bool is_worth_a_gpu(const Seconds *estimate, double missed_seconds)
{
    return seconds_saved(estimate) > 0 &&
           missed_seconds + seconds_saved(estimate) > GPU_MARGIN * estimate->start_up;
}

/* What does not fit runs on the CPU, but on only as many threads as the GPU has room for lanes. */
static bool check_memory(const Placement *placement, Plan *plan, Device *gpu, Error *error)
{
    unsigned lanes = placement->threads;
    Work left = {0};
    gpu->needs = plan->graph.needs;
    stream_fit(&plan->stream, gpu, &lanes, &left);
    return work_seconds(&left, 0, lanes).cpu < seconds_saved(&placement->estimate) ||
           fail(error, "%s has only %s free, which is too little to be faster", gpu->id,
                format_size(gpu->info.memory_free).text);
}

bool placement_choose_gpu(Placement *placement, Plan *plan, double *missed_seconds, Device *gpu)
{
    double missed = missed_seconds ? *missed_seconds : 0;
    bool worth_it = is_worth_a_gpu(&placement->estimate, missed);
    if (missed_seconds)
        *missed_seconds = worth_it ? 0 : missed + fmax(seconds_saved(&placement->estimate), 0);
    if (!worth_it)
        return false;
    Error error;
    if (device_open(gpu, (DeviceChoice){DEVICE_CUDA, 0}, &error) &&
        check_memory(placement, plan, gpu, &error))
        return true;
    placement->why_not_gpu = xstrdup(error.message);
    return false;
}

void placement_note_write(Placement *placement, const Stream *stream, Lines *warnings)
{
    for (const Sink *sink = stream->sinks; sink < stream->sinks + stream->sink_count; sink++) {
        Lines names = {0};
        for (size_t i = 0; i < sink->count; i++) {
            const Node *value = splice_source(sink->tensors[i].value);
            placement->gpu_tensors += value->type->run && value->count && !sink->written[i].moved_to_cpu;
            if (value->type->run && sink->written[i].moved_to_cpu)
                lines_add(&names, "%s", sink->tensors[i].name);
        }
        placement->tensors += sink->count;
        lines_extend_unique(&placement->cpu_tensors, &names);
        lines_free(&names);
    }
    placement->outputs = stream->sink_count;
    if (placement->cpu_tensors.count > placement->gpu_tensors / MAX(stream->sink_count, 1))
        lines_add(warnings, "most tensors ran on the CPU, since so little of the GPU's memory was free");
    placement->written_on_gpu = true;
}

static Label rough_seconds(double seconds)
{
    Label label = {""};
    append(label.text, sizeof label.text, seconds < 0.01 ? "under 0.01 s" : "%.2f s", seconds);
    return label;
}

void placement_explain(const Placement *placement, Lines *lines)
{
    const Seconds *estimate = &placement->estimate;
    if (placement->why_not_gpu)
        lines_add(lines, "%-8s %s", "no GPU", placement->why_not_gpu);
    else if (placement->is_automatic && !placement->has_arithmetic)
        lines_add(lines, "%-8s a GPU would have nothing to compute", "auto");
    else if (placement->is_automatic)
        lines_add(lines, "%-8s expects %s of arithmetic on the CPU, and %s on a GPU", "auto",
                  rough_seconds(estimate->cpu).text, rough_seconds(estimate->gpu + estimate->start_up).text);
}

static void describe_cpu_tensors(const Lines *names, Lines *lines)
{
    char list[NAMES_SHOWN * sizeof(Excerpt)] = "";
    for (size_t i = 0; i < MIN(names->count, NAMES_SHOWN); i++)
        append(list, sizeof list, "%s%s", i ? ", " : "", text_excerpt(names->items[i], 120).text);
    lines_add(lines, "%-8s %zu tensor%s that the GPU had no room for: %s%s", "on CPU", names->count,
              PLURAL(names->count), list, names->count > NAMES_SHOWN ? ", ..." : "");
}

void placement_describe(const Placement *placement, Lines *lines)
{
    size_t computed = placement->gpu_tensors;
    char what[96] = "";
    if (placement->analysed_on_gpu)
        append(what, sizeof what, "the analysis%s", computed ? " and " : "");
    if (computed)
        append(what, sizeof what, "%zu of %zu tensors", computed, placement->tensors);
    if (computed && placement->outputs > 1)
        append(what, sizeof what, " in %zu outputs", placement->outputs);
    if (*what)
        lines_add(lines, "%-8s %s: %" PRIu64 " launches, %s up, %s down", "on GPU", what,
                  placement->usage.launches, format_size(placement->usage.uploaded).text,
                  format_size(placement->usage.downloaded).text);
    else if (placement->written_on_gpu)
        lines_add(lines, "%-8s nothing%s", "on GPU",
                  placement->cpu_tensors.count ? "" : ", since no tensor needed a kernel");
    if (placement->cpu_tensors.count)
        describe_cpu_tensors(&placement->cpu_tensors, lines);
}

void placement_put_json(const Placement *placement, cJSON *report)
{
    const Seconds *seconds = &placement->estimate;
    cJSON *estimate = cJSON_AddObjectToObject(report, "estimate");
    json_add_number(estimate, "cpu", round(seconds->cpu * 1e4) / 1e4);
    json_add_number(estimate, "gpu", round(seconds->gpu * 1e4) / 1e4);
    json_add_number(estimate, "start_up", round(seconds->start_up * 1e4) / 1e4);
    cJSON_AddStringToObject(estimate, "choice", is_worth_a_gpu(seconds, 0) ? "gpu" : "cpu");
    if (!placement->written_on_gpu && !placement->analysed_on_gpu)
        return;

    const DeviceUsage *usage = &placement->usage;
    cJSON *gpu = cJSON_AddObjectToObject(report, "gpu");
    cJSON_AddBoolToObject(gpu, "analysis", placement->analysed_on_gpu);
    json_add_number(gpu, "tensors", (double)placement->gpu_tensors);
    cJSON_AddItemToObject(gpu, "cpu_tensors", json_from_lines(&placement->cpu_tensors));
    json_add_number(gpu, "launches", (double)usage->launches);
    json_add_number(gpu, "waits", (double)usage->waits);
    json_add_number(gpu, "uploaded", (double)usage->uploaded);
    json_add_number(gpu, "downloaded", (double)usage->downloaded);
    json_add_number(gpu, "pinned", (double)usage->pinned);
}

void placement_free(Placement *placement)
{
    free(placement->why_not_gpu);
    lines_free(&placement->cpu_tensors);
}
