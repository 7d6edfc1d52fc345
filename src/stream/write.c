#include "stream/write.h"

#include "base/thread.h"
#include "stream/budget.h"
#include "stream/seal.h"
#include "stream/workspace.h"

#include <stdlib.h>

enum {
    DEFAULT_BUDGET = 32 << 20,
    DEFAULT_MAX_THREADS = 8, /* writes to one file take turns, so more gain nothing */
    WRITE_BACK_BYTES = 16 << 20,
};

typedef struct {
    const Flow *flow;
    uint64_t offset; /* in the first route's sink */
    Reach reach;     /* the widest of its stages' */
} Item;

/* A chunk, or all of a flow that one worker must see. */
typedef struct {
    const Item *item;
    uint64_t first, count;
} Task;

typedef struct {
    Stream *stream;
    const Device *device;
    const CpuKernels *host_kernels;
    Progress *progress;
    Item *items;        /* in the order of the output, which is usually the inputs' too */
    size_t buffer_size; /* of each worker's own buffer */
    Budget spare;
    _Atomic uint64_t *written_back; /* per sink: the offset up to which write-back has begun */

    Seal *seals;               /* per sink */
    bool following;            /* the only sink is hashed while it is written */
    _Atomic uint64_t frontier; /* and this is the offset below which all is written */

    pthread_mutex_t lock; /* over what follows, and the sinks' tallies */
    unsigned arrived;
    uint64_t *working_at; /* per worker: where its task starts in the output */
    size_t next_item;
    uint64_t next_element;
    bool failed;
    Error *error;
} Writer;

bool progress_check(const Progress *progress, Error *error)
{
    if (!progress->cancel)
        return true;
    error_set(error, ERROR_CANCELLED, "cancelled; nothing was written");
    return false;
}

static size_t unit_size(const Stream *stream, const Route *route)
{
    return dtype_size(stream_unit(stream_target(stream, route)->dtype));
}

static uint64_t file_offset(const Stream *stream, const Route *route, uint64_t first, size_t *count)
{
    return stream_target(stream, route)->offset +
           window_locate(route->window, first, count) * unit_size(stream, route);
}

static size_t chunk_limit(const Writer *writer, const Flow *flow)
{
    size_t limit = writer->device->backend->chunk_bytes / unit_size(writer->stream, flow->routes);
    return flow->row_length ? GREATER(limit - limit % flow->row_length, flow->row_length) : limit;
}

/* Where they may, chunks end on round offsets of the output, which the page cache takes in large pieces. */
static size_t chunk_length(const Writer *writer, const Item *item, uint64_t first)
{
    const Flow *flow = item->flow;
    if (item->reach == REACH_WHOLE)
        return flow->count;
    size_t limit = chunk_limit(writer, flow);
    uint64_t position = item->offset / unit_size(writer->stream, flow->routes) + first;
    return LESSER(flow->count - first, flow->row_length ? limit : limit - position % limit);
}

static void stop(Writer *writer, const Error *error)
{
    pthread_mutex_lock(&writer->lock);
    if (!writer->failed)
        *writer->error = *error;
    writer->failed = true;
    pthread_mutex_unlock(&writer->lock);
}

/* Tasks go out in the order of their starts, but the next flow may lie between a strided one's runs. */
static void move_frontier(Writer *writer, unsigned worker, const Task *task)
{
    const Stream *stream = writer->stream;
    writer->working_at[worker] =
        task ? file_offset(stream, task->item->flow->routes, task->first, &(size_t){1}) : UINT64_MAX;
    size_t untouched = writer->next_item + (writer->next_element > 0);
    uint64_t frontier =
        untouched < stream->flow_count ? writer->items[untouched].offset : stream->sinks[0].layout.file_size;
    if (writer->next_element > 0)
        frontier = LESSER(frontier, file_offset(stream, writer->items[writer->next_item].flow->routes,
                                                writer->next_element, &(size_t){1}));
    for (unsigned i = 0; i < writer->arrived; i++)
        frontier = LESSER(frontier, writer->working_at[i]);
    writer->frontier = frontier;
}

static bool take_task(Writer *writer, unsigned worker, Task *task)
{
    pthread_mutex_lock(&writer->lock);
    bool found = !writer->failed && writer->next_item < writer->stream->flow_count;
    if (found) {
        const Item *item = &writer->items[writer->next_item];
        uint64_t first = writer->next_element;
        *task = (Task){item, first,
                       item->reach == REACH_CHUNK ? chunk_length(writer, item, first) : item->flow->count};
        writer->next_element += task->count;
        if (writer->next_element == item->flow->count) {
            writer->next_item++;
            writer->next_element = 0;
        }
    }
    if (writer->following)
        move_frontier(writer, worker, found ? task : NULL);
    pthread_mutex_unlock(&writer->lock);
    return found;
}

static bool follow(Writer *writer, unsigned worker, Error *error)
{
    if (!writer->following)
        return true;
    pthread_mutex_lock(&writer->lock);
    move_frontier(writer, worker, NULL);
    pthread_mutex_unlock(&writer->lock);
    return seal_follow(writer->seals, &writer->frontier, &writer->progress->cancel, error);
}

/* Write-back stays a step behind, where the other workers have filled their gaps. */
static bool write_bytes(Writer *writer, size_t sink, uint64_t offset, const void *bytes, size_t size,
                        Error *error)
{
    const Output *output = &writer->stream->sinks[sink].output;
    if (!output_write(output, offset, bytes, size, error))
        return false;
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
    if (tally.nan || tally.inf || tally.overflow) {
        pthread_mutex_lock(&writer->lock);
        tally_add(&writer->stream->sinks[route->sink].tallies[route->tensor], &tally);
        pthread_mutex_unlock(&writer->lock);
    }
    size_t size = unit_size(writer->stream, route);
    for (size_t done = 0, piece; done < workspace->count; done += piece) {
        piece = workspace->count - done;
        uint64_t offset = file_offset(writer->stream, route, workspace->first + done, &piece);
        if (!write_bytes(writer, route->sink, offset, (const char *)bytes + done * size, piece * size, error))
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
        workspace_load(workspace, flow, first, chunk_length(writer, task->item, first));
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

static bool run_task(Writer *writer, Workspace *workspace, const Task *task, Error *error)
{
    if (task->item->reach == REACH_CHUNK)
        return run_pass(writer, workspace, task, NULL, WRITING_PASS, error);
    size_t size = slots_for(writer->stream, task->item->flow, task->count).size;
    if (task->item->reach == REACH_TWO_PASSES || size <= writer->buffer_size)
        return run_all_passes(writer, workspace, task, error);

    Buffer large = {0};
    Workspace roomy = *workspace;
    roomy.buffer = &large;
    budget_take(&writer->spare, size);
    bool ok = workspace->backend->buffer_alloc(workspace->lane, size, &large, error) &&
              run_all_passes(writer, &roomy, task, error);
    workspace->backend->buffer_free(workspace->lane, &large);
    budget_return(&writer->spare, size);
    return ok;
}

static void *work(void *argument)
{
    Writer *writer = argument;
    const Backend *backend = writer->device->backend;
    Error error;
    Buffer buffer = {0};
    Lane *lane = backend->lane_open(writer->device->index, &error);
    Workspace workspace = {.stream = writer->stream,
                           .backend = backend,
                           .host_kernels = writer->host_kernels,
                           .lane = lane,
                           .buffer = &buffer};
    bool ok = lane && backend->buffer_alloc(lane, writer->buffer_size, &buffer, &error);
    pthread_mutex_lock(&writer->lock);
    unsigned worker = writer->arrived++;
    pthread_mutex_unlock(&writer->lock);
    for (Task task; ok && take_task(writer, worker, &task);)
        ok = run_task(writer, &workspace, &task, &error) && follow(writer, worker, &error);
    if (!ok)
        stop(writer, &error);
    if (lane) {
        backend->buffer_free(lane, &buffer);
        backend->lane_close(lane);
    }
    return NULL;
}

static int compare_items(const void *a, const void *b)
{
    const Item *first = a, *second = b;
    return (first->offset > second->offset) - (first->offset < second->offset);
}

static void list_items(Writer *writer)
{
    const Stream *stream = writer->stream;
    for (size_t i = 0; i < stream->flow_count; i++) {
        const Flow *flow = &stream->flows[i];
        Item *item = &writer->items[i];
        *item = (Item){flow, file_offset(stream, flow->routes, 0, &(size_t){1}), REACH_CHUNK};
        for (const Route *route = flow->routes; route < flow->routes + flow->route_count; route++)
            for (int stage = 0; stage < route->stage_count; stage++)
                item->reach = GREATER(item->reach, route->stages[stage]->reach);
        size_t size = slots_for(stream, flow, LESSER(flow->count, chunk_limit(writer, flow))).size;
        writer->buffer_size = GREATER(writer->buffer_size, size);
    }
    qsort(writer->items, stream->flow_count, sizeof *writer->items, compare_items);
}

static unsigned share_budget(Writer *writer, unsigned wanted)
{
    if (wanted == 0) {
        wanted = LESSER(thread_processors(), DEFAULT_MAX_THREADS);
        wanted = GREATER(wanted, writer->device->backend->default_lanes);
    }
    size_t budget = writer->stream->memory_budget ? writer->stream->memory_budget : DEFAULT_BUDGET;
    unsigned workers = (unsigned)CLAMP(budget / writer->buffer_size, 1, wanted);
    writer->spare = BUDGET_OF(budget - LESSER(budget, workers * writer->buffer_size));
    return workers;
}

static bool start_sinks(Writer *writer, Error *error)
{
    Stream *stream = writer->stream;
    writer->progress->done = 0;
    writer->progress->total = stream_output_bytes(stream);
    for (size_t i = 0; i < stream->sink_count; i++) {
        Sink *sink = &stream->sinks[i];
        if (!(sink->tallies = arena_alloc(&stream->arena, sink->count, sizeof *sink->tallies)))
            return fail_memory(error);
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
        writer->frontier = stream->sinks[i].layout.file_size;
        if (!seal_follow(&writer->seals[i], &writer->frontier, &writer->progress->cancel, error) ||
            !progress_check(writer->progress, error) ||
            !seal_finish(&writer->seals[i], &stream->arena, error))
            return false;
    }
    return true;
}

/* This thread is a worker too, so a helper that cannot start only costs time. */
static bool run_workers(Writer *writer, unsigned *threads, Error *error)
{
    unsigned workers = share_budget(writer, *threads), started = 0;
    pthread_t *helpers = arena_alloc(&writer->stream->arena, workers, sizeof *helpers);
    writer->working_at = arena_alloc(&writer->stream->arena, workers, sizeof *writer->working_at);
    if (!helpers || !writer->working_at)
        return fail_memory(error);
    Error ignored;
    while (started + 1 < workers && thread_start(&helpers[started], work, writer, &ignored))
        started++;
    work(writer);
    for (unsigned i = 0; i < started; i++)
        pthread_join(helpers[i], NULL);
    *threads = started + 1;
    return !writer->failed;
}

bool stream_write(Stream *stream, const Device *device, unsigned *threads, Progress *progress, Error *error)
{
    Writer writer = {
        .stream = stream,
        .device = device,
        .host_kernels = device->backend == &portable_backend ? &portable_kernels : cpu_fastest_kernels(),
        .progress = progress,
        .items = arena_alloc(&stream->arena, stream->flow_count, sizeof(Item)),
        .buffer_size = 1,
        .written_back = arena_alloc(&stream->arena, stream->sink_count, sizeof(uint64_t)),
        .seals = arena_alloc(&stream->arena, stream->sink_count, sizeof(Seal)),
        .following = stream->sink_count == 1 && stream->sinks[0].sealed,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .error = error,
    };
    if (!writer.items || !writer.written_back || !writer.seals)
        return fail_memory(error);
    list_items(&writer);
    bool ok =
        start_sinks(&writer, error) && run_workers(&writer, threads, error) && finish_sinks(&writer, error);
    for (size_t i = 0; i < stream->sink_count; i++)
        seal_close(&writer.seals[i]);
    return ok;
}
