#include "graph/splice.h"

#include "base/array.h"

#include <assert.h>
#include <stdlib.h>

typedef struct {
    Node node;
    const SpliceRun *runs;
    bool widens;
} SpliceNode;

static bool read_spliced(const Node *node, uint64_t first, size_t count, void *out, Error *error)
{
    View rest = {out, node->dtype};
    for (const SpliceRun *run = ((const SpliceNode *)node)->runs; count; run++) {
        size_t piece = first < run->count ? MIN(count, run->count - first) : 0;
        if (piece && !node_read_as(run->source, run->first + first, piece, rest, error))
            return false;
        first -= MIN(first, run->count);
        count -= piece;
        rest = view_from(rest, piece);
    }
    return true;
}

static const NodeType splice_type = {.read = read_spliced};

const SpliceRun *splice_runs(const Node *node)
{
    const SpliceNode *own = node->type == &splice_type ? (const SpliceNode *)node : NULL;
    return own && !own->widens ? own->runs : NULL;
}

const SpliceRun *splice_computed_runs(const Node *node)
{
    for (size_t i = 0; node->type == &splice_type && i < node->input_count; i++)
        if (node->inputs[i]->type->run)
            return ((const SpliceNode *)node)->runs;
    return NULL;
}

const Node *splice_source(const Node *node)
{
    return splice_runs(node) ? node->inputs[0] : node;
}

typedef struct {
    SpliceRun *items;
    size_t count;
} SpliceRuns;

static void add_run(SpliceRuns *runs, SpliceRun run)
{
    SpliceRun *last = runs->count ? &runs->items[runs->count - 1] : NULL;
    if (last && last->source == run.source && last->first + last->count == run.first) {
        last->count += run.count;
        return;
    }
    ARRAY_GROW(runs->items, runs->count);
    runs->items[runs->count++] = run;
}

/* A run of a splice is replaced by the runs that it is made of. */
static void add_flattened(SpliceRuns *runs, SpliceRun run)
{
    const SpliceRun *inner = splice_runs(run.source);
    if (!inner)
        add_run(runs, run);
    for (; inner && run.count; inner++) {
        uint64_t piece = run.first < inner->count ? MIN(run.count, inner->count - run.first) : 0;
        if (piece)
            add_run(runs, (SpliceRun){inner->source, inner->first + run.first, piece});
        run.first -= MIN(run.first, inner->count);
        run.count -= piece;
    }
}

static const Node *new_splice(Graph *graph, const SpliceRuns *runs)
{
    const Node **sources = arena_alloc(&graph->arena, runs->count, sizeof(Node *));
    for (size_t i = 0; i < runs->count; i++)
        sources[i] = runs->items[i].source;
    SpliceNode *own = node_new(graph, &splice_type, sizeof *own, sources, runs->count);
    own->runs = arena_copy(&graph->arena, runs->items, runs->count * sizeof *runs->items);
    own->node.count = 0;
    own->node.stored = true;
    for (size_t i = 0; i < runs->count; i++) {
        own->node.count += own->runs[i].count;
        own->node.stored &= sources[i]->stored;
        own->node.dtype = dtype_holding(own->node.dtype, sources[i]->dtype);
        own->widens |= sources[i]->dtype != sources[0]->dtype;
    }
    return &own->node;
}

const Node *node_spliced(Graph *graph, const SpliceRun *runs, size_t count)
{
    SpliceRuns flat = {0};
    for (size_t i = 0; i < count; i++)
        add_flattened(&flat, runs[i]);
    assert(flat.count > 0);
    bool whole = flat.count == 1 && flat.items->count == flat.items->source->count;
    const Node *node = whole ? flat.items->source : new_splice(graph, &flat);
    free(flat.items);
    return node;
}

const Node *splice_before_changes(Graph *graph, const Node *node)
{
    for (const SpliceRun *run; (run = splice_runs(node)) && node->input_count == 1 &&
                               run->source->type->leaves_alone &&
                               run->source->type->leaves_alone(run->source, run->first, run->count);)
        node = node_spliced(graph, &(SpliceRun){run->source->inputs[0], run->first, run->count}, 1);
    return node;
}
