/* Making nodes, and reading any range of one outside the write loop. */
#include "graph/node.h"

#include "base/memory.h"
#include "compute/cpu.h"
#include "graph/evaluator.h"

#include <assert.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum {
    KEPT_RANGES = 64, /* each until its thread has read this many times without using it */
    READ_STEP = 1 << 16,
    CAST_STEP = 8192
};

void *node_new(Graph *graph, const NodeType *type, size_t size, const Node *const *inputs, size_t input_count)
{
    assert(size >= sizeof(Node) && !type->read != !type->run);
    Node *node = arena_alloc(&graph->arena, 1, size);
    *node = (Node){.type = type,
                   .graph = graph,
                   .input_count = input_count,
                   .state_size = type->state_size,
                   .nanoseconds = type->nanoseconds,
                   .dtype = DTYPE_F32,
                   .changed = type->change >= CHANGE_BLENDS};
    graph->needs |= type->needs;
    graph->memory_budget = MAX(graph->memory_budget, type->memory_budget);
    if (!input_count)
        return node;
    node->inputs = arena_copy(&graph->arena, inputs, input_count * sizeof(Node *));
    node->count = inputs[0]->count;
    for (size_t i = 0; i < input_count; i++)
        node->coarse |= inputs[i]->coarse || inputs[i]->tile || inputs[i]->type->access != ACCESS_CHUNK;
    for (size_t i = 0; i < (type->change == CHANGE_PASSES ? 1 : input_count); i++) {
        assert(type->read || inputs[i]->count == node->count);
        node->dtype = inputs[i]->dtype == DTYPE_F64 ? DTYPE_F64 : node->dtype;
        node->changed |= inputs[i]->changed;
    }
    if (type->read)
        node->dtype = inputs[0]->dtype;
    for (size_t i = 0; type->read && !node->quantised && i < input_count; i++)
        node->quantised = inputs[i]->quantised;
    return node;
}

/* Computes whole tiles, or the whole tensor if a node must see that. */
static bool compute(const Program *program, uint64_t first, uint64_t count, char *out, Error *error)
{
    size_t step =
        program->access == ACCESS_WHOLE ? count : MAX(READ_STEP - READ_STEP % program->tile, program->tile);
    HostEvaluator host = {0};
    Evaluator *evaluator = &host.evaluator;
    bool ok = host_evaluator_begin(&host, program, MIN(step, count), error) &&
              (count <= step || evaluator_measure(evaluator, step, NULL, error));
    for (uint64_t done = 0; ok && done < count; done += step) {
        View values;
        NonFiniteCounts found = {0};
        evaluator_load(evaluator, first + done, MIN(step, count - done));
        /* Any other overflow leaves an infinity, which the write finds. */
        ok = evaluator_output(evaluator, 0, &values, &found, error) &&
             (!found.overflow || values.dtype != DTYPE_F8_E4M3 ||
              fail(error, "a step's result overflows F8_E4M3, which ends at 448; give it a wider --dtype"));
        if (ok)
            out = mempcpy(out, values.data, evaluator->count * dtype_size(values.dtype));
    }
    host_evaluator_free(&host);
    return ok;
}

/* Tiles and whole tensors are read in many small pieces, so each thread keeps those that it has computed.
 * It also keeps any range that is asked for twice, or steps that share inputs would take exponential time. */
typedef struct {
    const Node *node;
    uint64_t first, count, last_use;
    char *values; /* NULL if it was asked for once, and went straight to its reader */
} KeptRange;

typedef struct ThreadCache {
    struct ThreadCache *next;
    pthread_t thread;
    uint64_t reads;
    KeptRange ranges[KEPT_RANGES];
} ThreadCache;

static ThreadCache *cache_of_thread(Graph *graph)
{
    for (ThreadCache *cache = graph->cache; cache; cache = cache->next)
        if (pthread_equal(cache->thread, pthread_self()))
            return cache;
    ThreadCache *cache = xcalloc(1, sizeof *cache);
    cache->thread = pthread_self();
    while (!atomic_compare_exchange_weak(&graph->cache, &cache->next, cache))
        continue;
    return cache;
}

static void forget(KeptRange *range)
{
    free(range->values);
    *range = (KeptRange){0};
}

static KeptRange *find_range(ThreadCache *cache, const Node *node, uint64_t index)
{
    KeptRange *found = NULL;
    cache->reads++;
    for (KeptRange *range = cache->ranges; range < cache->ranges + KEPT_RANGES; range++) {
        if (range->node == node && index - range->first < range->count)
            (found = range)->last_use = cache->reads;
        else if (range->node && range->last_use + KEPT_RANGES < cache->reads)
            forget(range);
    }
    return found;
}

static KeptRange *keep(ThreadCache *cache, KeptRange new)
{
    KeptRange *oldest = cache->ranges;
    for (KeptRange *range = oldest; range < cache->ranges + KEPT_RANGES; range++)
        oldest = range->last_use < oldest->last_use ? range : oldest;
    forget(oldest);
    *oldest = new;
    oldest->last_use = cache->reads;
    return oldest;
}

static KeptRange *compute_range(ThreadCache *cache, const Node *node, const Program *program, uint64_t first,
                                uint64_t count, Error *error)
{
    char *values = malloc(count * dtype_size(node->dtype));
    if (values ? compute(program, first, count, values, error) : fail_memory(error))
        return keep(cache, (KeptRange){node, first, count, .values = values});
    free(values);
    return NULL;
}

static bool read_computed(const Node *node, uint64_t first, size_t count, char *out, Arena *arena,
                          Error *error)
{
    ThreadCache *cache = cache_of_thread(node->graph);
    size_t size = dtype_size(node->dtype);
    Program program = {0};
    while (count) {
        KeptRange *range = find_range(cache, node, first);
        if (!range || !range->values) {
            if (!program.instructions)
                program = program_compile(&node, 1, arena);
            uint64_t unit = program.access == ACCESS_CHUNK ? program.tile : node->count;
            bool aligned = first % unit == 0 && (count % unit == 0 || first + count == node->count);
            if (aligned && !range)
                return compute(&program, first, count, out, error) &&
                       keep(cache, (KeptRange){node, first, .count = count});
            if (range)
                forget(range);
            unit = unit < CAST_STEP ? CAST_STEP - CAST_STEP % unit : unit;
            uint64_t start = aligned ? first : first - first % unit;
            range = compute_range(cache, node, &program, start,
                                  aligned ? count : MIN(unit, node->count - start), error);
            if (!range)
                return false;
        }
        size_t piece = MIN(count, range->first + range->count - first);
        out = mempcpy(out, range->values + (first - range->first) * size, piece * size);
        first += piece;
        count -= piece;
    }
    return true;
}

bool node_read(const Node *node, uint64_t first, size_t count, void *out, Error *error)
{
    assert(first + count <= node->count);
    if (node->type->read)
        return node->type->read(node, first, count, out, error);
    Arena arena = {0};
    bool ok = read_computed(node, first, count, out, &arena, error);
    arena_free(&arena);
    return ok;
}

bool node_read_as(const Node *node, uint64_t first, size_t count, View out, Error *error)
{
    if (out.dtype == node->dtype)
        return node_read(node, first, count, out.data, error);
    double own[CAST_STEP];
    for (size_t done = 0, piece; done < count; done += piece) {
        piece = MIN(count - done, CAST_STEP);
        if (!node_read(node, first + done, piece, own, error))
            return false;
        cpu_fastest_kernels()->combine(
            &(Combine){piece, 1, .in = {{own, node->dtype}}, .out = view_from(out, done), .weight = {1}}, 0,
            &(NonFiniteCounts){0});
    }
    return true;
}

bool node_sample(const Node *node, size_t runs, size_t length, float *out, Error *error)
{
    uint64_t share = node->count / runs;
    for (size_t run = 0; run < runs; run++)
        if (!node_read_as(node, run * share + (share - length) / 2, length,
                          (View){out + run * length, DTYPE_F32}, error))
            return false;
    return true;
}

void graph_clear_cache(Graph *graph)
{
    for (ThreadCache *cache = atomic_exchange(&graph->cache, NULL), *next; cache; cache = next) {
        next = cache->next;
        for (size_t i = 0; i < KEPT_RANGES; i++)
            forget(&cache->ranges[i]);
        free(cache);
    }
}

void graph_free(Graph *graph)
{
    graph_clear_cache(graph);
    arena_free(&graph->arena);
    *graph = (Graph){0};
}
