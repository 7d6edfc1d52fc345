#include "job/placement.h"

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
    const char *text = getenv(COST_VARIABLE);
    double cost = 1;
    placement->is_automatic = strcasecmp(settings_text(settings, "device"), "auto") == 0;
    bool valid = !text || !*text || (parse_number(text, &cost) && cost >= 0);
    cost = valid ? cost : 1;
    if (!valid && placement->is_automatic)
        return fail_usage(error, COST_VARIABLE " is \"%.40s\", but must be a number of 0 or more", text);
    Work work = {0};
    stream_estimate(&plan->stream, &work);
    for (size_t i = 0; i <= plan->stream.sink_count; i++) {
        const Analysis *analysis = plan_analysis_at(plan, i);
        if (analysis && analysis->estimate)
            analysis->estimate(analysis, &work);
    }
    placement->has_arithmetic = work.values > 0 || work.seconds > 0;
    placement->threads = (unsigned)settings_integer(settings, "threads");
    placement->estimate = work_seconds(&work, plan->needs, placement->threads);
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
    gpu->needs = plan->needs;
    if (!stream_fit(&plan->stream, gpu, &lanes, &left, error))
        return false;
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
    placement->why_not_gpu = strdup(error.message);
    return false;
}

typedef enum {
    SITE_NO_KERNEL,
    SITE_GPU,
    SITE_CPU
} Site;

/* A tensor can have several flows, and a flow several tensors. */
static void find_sites(const Stream *stream, Site *const *sites)
{
    for (const Flow *flow = stream->flows; flow < stream->flows + stream->flow_count; flow++) {
        for (const Route *route = flow->routes; route < flow->routes + flow->route_count; route++) {
            Site *site = &sites[route->sink][route->tensor];
            if (route->stage_count && *site != SITE_CPU)
                *site = flow->moved_to_cpu ? SITE_CPU : SITE_GPU;
        }
    }
}

bool placement_note_write(Placement *placement, const Stream *stream, Lines *warnings, Error *error)
{
    Arena arena = {0};
    Site **sites = arena_alloc(&arena, stream->sink_count, sizeof *sites);
    bool ok = sites;
    for (size_t sink = 0; ok && sink < stream->sink_count; sink++)
        ok = (sites[sink] = arena_alloc(&arena, stream->sinks[sink].count, sizeof(Site))) != NULL;
    if (ok)
        find_sites(stream, sites);
    for (size_t sink = 0; ok && sink < stream->sink_count; sink++) {
        Lines names = {0};
        for (size_t i = 0; i < stream->sinks[sink].count; i++) {
            placement->gpu_tensors += sites[sink][i] == SITE_GPU;
            if (sites[sink][i] == SITE_CPU)
                lines_add(&names, "%s", stream->sinks[sink].tensors[i].name);
        }
        placement->tensors += stream->sinks[sink].count;
        lines_extend_unique(&placement->cpu_tensors, &names);
        lines_free(&names);
    }
    placement->outputs = stream->sink_count;
    if (placement->cpu_tensors.count > placement->gpu_tensors / GREATER(stream->sink_count, 1))
        lines_add(warnings, "most tensors ran on the CPU, since so little of the GPU's memory was free");
    arena_free(&arena);
    placement->written_on_gpu = true;
    return ok || fail_memory(error);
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
    for (size_t i = 0; i < LESSER(names->count, NAMES_SHOWN); i++)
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

static bool put_number(cJSON *object, const char *key, double value)
{
    return json_put(object, key, json_exact_number(value));
}

static cJSON *gpu_json(const Placement *placement)
{
    const DeviceUsage *usage = &placement->usage;
    cJSON *json = cJSON_CreateObject();
    return json_finish(json, json_put(json, "analysis", cJSON_CreateBool(placement->analysed_on_gpu)) &&
                                 put_number(json, "tensors", (double)placement->gpu_tensors) &&
                                 json_put(json, "cpu_tensors", json_from_lines(&placement->cpu_tensors)) &&
                                 put_number(json, "launches", (double)usage->launches) &&
                                 put_number(json, "waits", (double)usage->waits) &&
                                 put_number(json, "uploaded", (double)usage->uploaded) &&
                                 put_number(json, "downloaded", (double)usage->downloaded) &&
                                 put_number(json, "pinned", (double)usage->pinned));
}

static cJSON *estimate_json(const Seconds *estimate)
{
    const char *faster = is_worth_a_gpu(estimate, 0) ? "gpu" : "cpu";
    cJSON *json = cJSON_CreateObject();
    return json_finish(json, put_number(json, "cpu", round(estimate->cpu * 1e4) / 1e4) &&
                                 put_number(json, "gpu", round(estimate->gpu * 1e4) / 1e4) &&
                                 put_number(json, "start_up", round(estimate->start_up * 1e4) / 1e4) &&
                                 json_put(json, "choice", cJSON_CreateString(faster)));
}

bool placement_put_json(const Placement *placement, cJSON *report)
{
    return json_put(report, "estimate", estimate_json(&placement->estimate)) &&
           (!(placement->written_on_gpu || placement->analysed_on_gpu) ||
            json_put(report, "gpu", gpu_json(placement)));
}

void placement_free(Placement *placement)
{
    free(placement->why_not_gpu);
    lines_free(&placement->cpu_tensors);
}
