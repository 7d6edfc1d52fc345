#include "stream/write.h"

#include "base/parallel.h"
#include "compute/crew.h"
#include "format/torch/torch.h"
#include "stream/room.h"
#include "stream/schedule.h"
#include "stream/seal.h"

#include <stdlib.h>

enum {
    DEFAULT_BUDGET = 32 << 20,
    WRITE_BACK_BYTES = 16 << 20,
};

typedef struct {
    Stream *stream;
    const CpuKernels *host_kernels;
    Progress *progress;
    Schedule schedule;
    RoomBudgets rooms;
    _Atomic uint64_t *written_back; /* per sink: the offset up to which write-back has begun */
    Seal *seals;                    /* per sink */
    pthread_mutex_t tallying;
} Writer;

double progress_fraction(const Progress *progress)
{
    double total = (double)progress->total;
    return total > 0 ? (double)progress->done / total : 0;
}

bool progress_check(const Progress *progress, Error *error)
{
    if (!progress->cancel)
        return true;
    error_set(error, ERROR_CANCELLED, "cancelled; nothing was written");
    return false;
}

/* Write-back stays a step behind, where the other workers have filled their gaps. */
static bool write_bytes(Writer *writer, size_t sink, uint64_t offset, const void *bytes, size_t size,
                        Error *error)
{
    const Output *output = &writer->stream->sinks[sink].output;
    if (!output_write(output, offset, bytes, size, error))
        return false;
    if (size >= WRITE_BACK_BYTES / 8)
        output_write_back(output, offset, size); /* a whole flow, which comes out of order */
    uint64_t from = writer->written_back[sink];
    if (offset >= from + 2 * (uint64_t)WRITE_BACK_BYTES &&
        atomic_compare_exchange_strong(&writer->written_back[sink], &from, from + WRITE_BACK_BYTES))
        output_write_back(output, from, WRITE_BACK_BYTES);
    writer->progress->done += size;
    return true;
}

static bool write_route(Writer *writer, Workspace *workspace, const Route *route, void *const *states,
                        Error *error)
{
    const void *bytes;
    Tally tally = {0};
    if (!workspace_run(workspace, route, states, &bytes, &tally, error))
        return false;
    const Effect *effect = &workspace->effect;
    if (tally.nan || tally.inf || tally.overflow || effect->before != 0 || effect->change != 0 ||
        effect->zeros) {
        pthread_mutex_lock(&writer->tallying);
        tally_add(&writer->stream->sinks[route->sink].tallies[route->tensor], &tally);
        effect_add(&writer->stream->sinks[route->sink].effects[route->tensor], effect);
        pthread_mutex_unlock(&writer->tallying);
    }
    const Layout *layout = &writer->stream->sinks[route->sink].layout;
    size_t size = stream_unit_size(writer->stream, route);
    for (size_t done = 0, piece; done < workspace->count; done += piece) {
        piece = workspace->count - done;
        uint64_t offset = stream_locate(writer->stream, route, workspace->first + done, &piece);
        const char *start = (const char *)bytes + done * size;
        if (layout->entries)
            torch_note_piece(layout, route->tensor, offset, start, piece * size);
        if (!write_bytes(writer, route->sink, offset, start, piece * size, error))
            return false;
    }
    return true;
}

static bool surveys(const Route *route, int stage)
{
    return stage < route->stage_count && route->stages[stage]->reach == REACH_TWO_PASSES;
}

enum {
    WRITING_PASS = MAX_STAGES
};

/* Pass N surveys for each route's stage N; the last pass writes. */
static bool run_pass(Writer *writer, Workspace *workspace, const Task *task, void **states, int pass,
                     Error *error)
{
    const Flow *flow = task->item->flow;
    for (uint64_t first = task->first; first < task->first + task->count; first += workspace->count) {
        if (!progress_check(writer->progress, error))
            return false;
        workspace_load(workspace, flow, first, schedule_chunk(&writer->schedule, task->item, first));
        for (size_t i = 0; i < flow->route_count; i++) {
            const Route *route = &flow->routes[i];
            void **own = states ? states + i * MAX_STAGES : NULL;
            bool ok = true;
            if (pass == WRITING_PASS)
                ok = write_route(writer, workspace, route, own, error);
            else if (surveys(route, pass))
                ok = workspace_survey(workspace, route, own, pass, error);
            if (!ok)
                return false;
        }
    }
    return true;
}

static bool run_all_passes(Writer *writer, Workspace *workspace, const Task *task, Error *error)
{
    const Flow *flow = task->item->flow;
    Arena arena = {0};
    void **states = arena_alloc(&arena, flow->route_count * MAX_STAGES, sizeof(void *));
    bool ok = states || fail_memory(error);
    for (int pass = 0; ok && pass < WRITING_PASS; pass++) {
        bool needed = false;
        for (size_t i = 0; ok && i < flow->route_count; i++) {
            if (!surveys(&flow->routes[i], pass))
                continue;
            needed = true;
            states[i * MAX_STAGES + (size_t)pass] =
                arena_alloc(&arena, 1, flow->routes[i].stages[pass]->state_size);
            ok = states[i * MAX_STAGES + (size_t)pass] || fail_memory(error);
        }
        ok = ok && (!needed || run_pass(writer, workspace, task, states, pass, error));
    }
    ok = ok && run_pass(writer, workspace, task, states, WRITING_PASS, error);
    arena_free(&arena);
    return ok;
}

static bool run_task(Writer *writer, Workspace *workspace, Room *room, const Task *task, Error *error)
{
    if (task->item->reach == REACH_WHOLE) {
        Workspace roomy = *workspace;
        Flow *flow = &writer->stream->flows[task->item->flow - writer->stream->flows];
        if (!progress_check(writer->progress, error) || !room_enter(room, flow, &roomy, error))
            return false;
        flow->moved_to_cpu = roomy.backend != workspace->backend;
        return run_all_passes(writer, &roomy, task, error);
    }
    room_rest(room);
    return task->item->reach == REACH_CHUNK ? run_pass(writer, workspace, task, NULL, WRITING_PASS, error)
                                            : run_all_passes(writer, workspace, task, error);
}

static bool run_tasks(Writer *writer, const Crew *crew, Workspace *workspace, Room *room, Error *error)
{
    Schedule *schedule = &writer->schedule;
    unsigned worker = schedule_join(schedule);
    for (Task task; !crew->failed && schedule_take(schedule, worker, &task);) {
        if (!run_task(writer, workspace, room, &task, error))
            return false;
        schedule_finish(schedule, worker);
        if (writer->stream->sink_count == 1 &&
            !seal_follow(writer->seals, &schedule->frontier, &writer->progress->cancel, error))
            return false;
    }
    return true;
}

static bool work(void *context, Crew *crew, Lane *lane, Error *error)
{
    Writer *writer = context;
    const Backend *backend = crew->device->backend;
    Buffer buffer = {0};
    Room room = {.budgets = &writer->rooms};
    Algebra algebra;
    algebra_init(&algebra, backend, lane);
    Workspace workspace = {.algebra = &algebra,
                           .stream = writer->stream,
                           .backend = backend,
                           .host_kernels = writer->host_kernels,
                           .lane = lane,
                           .buffer = &buffer};
    bool ok = backend->buffer_alloc(lane, writer->schedule.buffer_size, &buffer, error) &&
              run_tasks(writer, crew, &workspace, &room, error);
    room_close(&room);
    algebra_free(&algebra);
    backend->buffer_free(lane, &buffer);
    return ok;
}

static unsigned share_budget(Writer *writer, const Device *device, unsigned wanted)
{
    size_t budget = writer->stream->memory_budget ? writer->stream->memory_budget : DEFAULT_BUDGET;
    size_t each = writer->schedule.buffer_size;
    unsigned workers = (unsigned)CLAMP(budget / each, 1, LESSER(wanted, MAX_WORKERS));
    /* Lanes leave half of a GPU's memory to the rooms, if any are needed. */
    unsigned shares = writer->schedule.has_whole_flows ? 2 : 1;
    workers = GREATER(device_fit_lanes(device, shares * workers, each) / shares, 1);
    size_t spare = budget - LESSER(budget, workers * each),
           largest = device_memory_left(device, workers, each);
    writer->rooms = (RoomBudgets){BUDGET_OF(LESSER(spare, largest)), BUDGET_OF(spare), largest};
    return workers;
}

bool stream_fit(Stream *stream, const Device *gpu, unsigned *threads, Work *left_to_cpu, Error *error)
{
    Writer writer = {.stream = stream};
    if (!schedule_init(&writer.schedule, stream, gpu->backend->chunk_bytes, 1))
        return fail_memory(error);
    *threads = share_budget(&writer, gpu, *threads ? *threads : device_default_workers(gpu));
    for (const Item *item = writer.schedule.items; item < writer.schedule.items + stream->flow_count; item++)
        if (item->reach == REACH_WHOLE && room_bytes(stream, gpu->backend, item->flow) > writer.rooms.largest)
            stream_estimate_flow(stream, item->flow, left_to_cpu);
    return true;
}

static bool start_sinks(Writer *writer, Error *error)
{
    Stream *stream = writer->stream;
    writer->progress->done = 0;
    writer->progress->total = stream_output_bytes(stream);
    for (size_t i = 0; i < stream->sink_count; i++) {
        Sink *sink = &stream->sinks[i];
        if (!(sink->tallies = arena_alloc(&stream->arena, sink->count, sizeof *sink->tallies)) ||
            !(sink->effects = arena_alloc(&stream->arena, sink->count, sizeof *sink->effects)))
            return fail_memory(error);
        torch_forget_pieces(&sink->layout);
        if (!write_bytes(writer, i, 0, sink->layout.header, sink->layout.header_size, error) ||
            !seal_open(&writer->seals[i], sink, error))
            return false;
    }
    return true;
}

static bool finish_sinks(Writer *writer, Error *error)
{
    Stream *stream = writer->stream;
    for (size_t i = 0; i < stream->sink_count; i++) {
        writer->schedule.frontier = stream->sinks[i].layout.file_size;
        if (!seal_follow(&writer->seals[i], &writer->schedule.frontier, &writer->progress->cancel, error) ||
            !progress_check(writer->progress, error) ||
            !seal_finish(&writer->seals[i], &stream->arena, error) ||
            (stream->sinks[i].layout.entries &&
             !torch_finish(&stream->sinks[i].output, &stream->sinks[i].layout, error)))
            return false;
    }
    writer->progress->done = stream_output_bytes(stream);
    return true;
}

bool stream_write(Stream *stream, const Device *device, unsigned *threads, Progress *progress, Error *error)
{
    Writer writer = {
        .stream = stream,
        .host_kernels = device->backend == &portable_backend ? &portable_kernels : cpu_fastest_kernels(),
        .progress = progress,
        .written_back = arena_alloc(&stream->arena, stream->sink_count, sizeof(uint64_t)),
        .seals = arena_alloc(&stream->arena, stream->sink_count, sizeof(Seal)),
        .tallying = PTHREAD_MUTEX_INITIALIZER,
    };
    if (*threads == 0)
        *threads = device_default_workers(device);
    if (!writer.written_back || !writer.seals ||
        !schedule_init(&writer.schedule, stream, device->backend->chunk_bytes, *threads))
        return fail_memory(error);
    *threads = share_budget(&writer, device, *threads);
    bool ok = start_sinks(&writer, error) && crew_run(device, *threads, work, &writer, error) &&
              finish_sinks(&writer, error);
    if (ok)
        *threads = writer.schedule.workers; /* fewer, if a thread could not start */
    for (size_t i = 0; i < stream->sink_count; i++)
        seal_close(&writer.seals[i]);
    return ok;
}
