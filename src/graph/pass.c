#include "graph/pass.h"

#include "base/array.h"
#include "compute/cpu.h"
#include "compute/reduce.h"
#include "compute/worker_pool.h"
#include "graph/budget.h"
#include "graph/evaluator.h"
#include "graph/leaves.h"

#include <stdlib.h>

enum {
    SLICE_ELEMENTS = 4 << 20,
    COMPUTED_ELEMENTS = 1 << 15 /* at once, which stay in the cache */
};

/* A piece of a reading for one worker. Pieces are added up in order, whoever summed them. */
typedef struct {
    Reading *reading;
    uint64_t first, end;
    size_t leader;            /* the reading's first slice */
    size_t parts;             /* the reading has that many */
    atomic_size_t unfinished; /* in the leader: how many of the reading's are left */
    Distances distances;
    Moments moments;
} ReadingSlice;

typedef struct {
    int inputs;
    const Device *device;
    Progress *progress;
    ReadingSlice *slices;
    size_t count;
    atomic_size_t next;
    Budget budget; /* for whole tensors */
} Pass;

static bool is_computed(const Reading *reading, int inputs)
{
    bool computed = false;
    for (int k = 0; k < inputs; k++)
        computed |= reading->nodes[k]->type->run != NULL;
    return computed;
}

/* A computed tensor is cut between its tiles, or not at all if a node must see the whole of it. */
static uint64_t slice_length(const Reading *reading, int inputs)
{
    if (!is_computed(reading, inputs))
        return SLICE_ELEMENTS;
    Arena arena = {0};
    Program program = program_compile(reading->nodes, (size_t)inputs, &arena);
    arena_free(&arena);
    return program.access == ACCESS_CHUNK ? MAX(SLICE_ELEMENTS / program.tile, 1) * program.tile
                                          : MAX(reading->count, 1);
}

static size_t chunk_elements(const Pass *pass)
{
    return pass->device->backend->chunk_bytes / sizeof(uint16_t);
}

static bool add_sums(const Backend *backend, Lane *lane, const Reduce *step, ReadingSlice *slice,
                     Error *error)
{
    return step->inputs == 1 ? backend->describe(lane, step, &slice->moments, error)
                             : backend->compare(lane, step, &slice->distances, error);
}

static bool sum_chunk(const Pass *pass, Lane *lane, const Buffer *buffer, ReadingSlice *slice, uint64_t first,
                      size_t count, Error *error)
{
    const Backend *backend = pass->device->backend;
    Reduce step = {.count = count, .inputs = pass->inputs};
    size_t slot = 0;
    for (int k = 0; k < pass->inputs; k++) {
        const Node *node = slice->reading->nodes[k];
        size_t size = count * dtype_size(node->dtype), offset = leaf_stagger(node, first, slot);
        if (!node_read(node, first, count, buffer->host + offset, error))
            return false;
        backend->upload(lane, buffer, offset, size);
        step.in[k] = (View){buffer->device + offset, node->dtype};
        slot += (size / LEAF_STAGGER + 2) * LEAF_STAGGER;
    }
    pass->progress->done += count;
    return add_sums(backend, lane, &step, slice, error);
}

static bool sum_stored(const Pass *pass, Lane *lane, const Buffer *buffer, ReadingSlice *slice, Error *error)
{
    for (uint64_t first = slice->first, count; first < slice->end; first += count) {
        count = MIN(slice->end - first, chunk_elements(pass));
        if (!progress_check(pass->progress, error) ||
            !sum_chunk(pass, lane, buffer, slice, first, count, error))
            return false;
    }
    return true;
}

/* It sums its inputs, and has no values of its own. */
typedef struct {
    Node node;
    ReadingSlice *slice;
} SummingNode;

static bool run_summing(const Node *node, const Chunk *chunk, Error *error)
{
    Reduce step = {.count = chunk->count, .inputs = (int)node->input_count};
    return chunk_inputs(chunk, node->input_count, step.in, error) &&
           add_sums(chunk->backend, chunk->lane, &step, ((const SummingNode *)node)->slice, error);
}

/* One program on the CPU computes all the nodes, so what they share is read and computed once. */
static bool sum_computed(Pass *pass, HostEvaluator *host, ReadingSlice *slice, Error *error)
{
    static const NodeType type = {.run = run_summing};
    Graph graph = {0};
    SummingNode *sum = node_new(&graph, &type, sizeof *sum, slice->reading->nodes, (size_t)pass->inputs);
    sum->slice = slice;
    Program program = program_compile(&(const Node *){&sum->node}, 1, &graph.arena);
    bool whole = program.access == ACCESS_WHOLE;
    size_t step = whole ? program.count : MAX(COMPUTED_ELEMENTS / program.tile, 1) * program.tile;
    size_t bytes = program_buffer_bytes(&program, step) + program_scratch_bytes(&program, &cpu_backend);
    if (whole)
        budget_take(&pass->budget, bytes);
    Evaluator *evaluator = &host->evaluator;
    bool ok = host_evaluator_begin(host, &program, step, error) &&
              evaluator_measure(evaluator, step, pass->progress, error);
    for (uint64_t first = slice->first; ok && first < slice->end; first += step) {
        evaluator_load(evaluator, first, MIN(step, slice->end - first));
        ok = progress_check(pass->progress, error) &&
             evaluator_output(evaluator, 0, &(View){0}, &(NonFiniteCounts){0}, error);
        pass->progress->done += evaluator->count;
    }
    if (whole) {
        host_evaluator_free(host);
        budget_return(&pass->budget, bytes);
    }
    graph_free(&graph);
    return ok;
}

static void finish_slice(const Pass *pass, const ReadingSlice *slice)
{
    Reading *reading = slice->reading;
    ReadingSlice *leader = &pass->slices[slice->leader];
    if (--leader->unfinished)
        return;
    for (const ReadingSlice *part = leader; part < leader + leader->parts; part++) {
        if (pass->inputs == 1)
            moments_add(&reading->sums.moments, &part->moments);
        else
            distances_add(&reading->sums.distances, &part->distances);
    }
    reading->done = true;
}

static bool sum_slices(Pass *pass, const WorkerPool *pool, Lane *lane, const Buffer *buffer, Error *error)
{
    HostEvaluator host = {.backend = device_is_gpu(pass->device) ? NULL : pass->device->backend};
    bool ok = true;
    for (size_t i; ok && !pool->failed && (i = pass->next++) < pass->count;) {
        ReadingSlice *slice = &pass->slices[i];
        ok = slice->first < slice->end && is_computed(slice->reading, pass->inputs)
                 ? sum_computed(pass, &host, slice, error)
                 : sum_stored(pass, lane, buffer, slice, error);
        if (ok)
            finish_slice(pass, slice);
    }
    host_evaluator_free(&host);
    return ok;
}

static bool work(void *context, WorkerPool *pool, Lane *lane, Error *error)
{
    Pass *pass = context;
    const Backend *backend = pass->device->backend;
    Buffer buffer = {0};
    size_t size = (size_t)pass->inputs * (chunk_elements(pass) * sizeof(double) + (size_t)2 * LEAF_STAGGER);
    bool ok =
        backend->buffer_alloc(lane, size, &buffer, error) && sum_slices(pass, pool, lane, &buffer, error);
    backend->buffer_free(lane, &buffer);
    return ok;
}

bool pass_read(Reading *readings, size_t count, int inputs, const Device *device, unsigned threads,
               Progress *progress, Error *error)
{
    Pass pass = {
        .inputs = inputs, .device = device, .progress = progress, .budget = BUDGET_OF(WHOLE_TENSORS_BUDGET)};
    uint64_t total = 0;
    for (Reading *reading = readings; reading < readings + count; reading++) {
        if (reading->done)
            continue;
        uint64_t length = slice_length(reading, inputs);
        size_t leader = pass.count, parts = MAX((reading->count + length - 1) / length, 1);
        for (size_t part = 0; part < parts; part++) {
            ARRAY_GROW(pass.slices, pass.count);
            pass.slices[pass.count++] =
                (ReadingSlice){reading,          part * length,  MIN((part + 1) * length, reading->count),
                               .leader = leader, .parts = parts, .unfinished = parts};
        }
        total += reading->count;
    }
    progress->done = 0;
    progress->total = total;
    if (threads == 0)
        threads = device_default_workers(device);
    bool ok = worker_pool_run(device, (unsigned)MIN(threads, pass.count), work, &pass, error);
    free(pass.slices);
    return ok;
}
