#include "graph/stream.h"

#include "base/array.h"

#include <stdlib.h>
#include <string.h>

enum {
    GPU_CHUNK_VALUES = 1 << 19 /* of 16 bits, in a chunk of the CUDA module, which may not be loaded yet */
};

static const Tensor *tensor_at(const Destination *destination)
{
    return &destination->sink->tensors[destination->tensor];
}

static int compare_tensors(const Destination *a, const Destination *b)
{
    uint64_t first = tensor_at(a)->value->count, second = tensor_at(b)->value->count;
    int order = strcmp(tensor_at(a)->name, tensor_at(b)->name);
    return order ? order : (first > second) - (first < second);
}

static int compare_destinations(const void *a, const void *b)
{
    const Destination *first = a, *second = b;
    int order = compare_tensors(first, second);
    return order ? order : (first->sink > second->sink) - (first->sink < second->sink);
}

TensorGroup *stream_groups(const Stream *stream, Arena *arena, size_t *count)
{
    size_t total = 0;
    for (size_t i = 0; i < stream->sink_count; i++)
        total += stream->sinks[i].count;
    Destination *all = arena_alloc(arena, total, sizeof *all);
    total = 0;
    for (Sink *sink = stream->sinks; sink < stream->sinks + stream->sink_count; sink++)
        for (size_t i = 0; i < sink->count; i++)
            if (sink->tensors[i].value->count)
                all[total++] = (Destination){sink, i};
    sort_unless_sorted(all, total, sizeof *all, compare_destinations);

    size_t capacity = 0;
    for (size_t i = 0; i < total; i++)
        capacity += i == 0 || compare_tensors(&all[i - 1], &all[i]) != 0;
    TensorGroup *groups = arena_alloc(arena, capacity, sizeof *groups);
    const Node **values = arena_alloc(arena, stream->sink_count, sizeof(Node *));
    *count = 0;
    for (size_t first = 0, size; first < total; first += size) {
        for (size = 0; first + size < total && compare_tensors(&all[first], &all[first + size]) == 0; size++)
            values[size] = tensor_at(&all[first + size])->value;
        groups[(*count)++] = (TensorGroup){program_compile(values, size, arena), &all[first]};
    }
    return groups;
}

/* A GPU waits once for each chunk, and more often for a node that sums or multiplies. */
static void estimate_node(const Node *node, Work *work)
{
    double count = (double)node->count, chunks = 1 + count / GPU_CHUNK_VALUES;
    work->values += count;
    work->seconds += count * node->nanoseconds * 1e-9;
    work->waits += chunks * (node->type->needs & NEEDS_PRODUCTS   ? 6
                             : node->type->access == ACCESS_CHUNK ? 1
                                                                  : 2);
}

void stream_estimate_group(const Stream *stream, const TensorGroup *group, Work *work)
{
    const Program *program = &group->program;
    double count = (double)program->count, read = 0, written = 0, before = work->seconds;
    for (size_t i = 0; i < program->output_count; i++) {
        const Instruction *output = &program->instructions[program->outputs[i].instruction];
        written += output->node->type->run ? count * (double)dtype_size(output->dtype) : 0;
    }
    for (size_t i = 0; written > 0 && i < program->instruction_count; i++) {
        const Node *node = program->instructions[i].node;
        if (node->type->run)
            estimate_node(node, work);
        else
            read += count * (double)dtype_size(node->dtype);
    }
    work->transferred += written + (program->passes + 1) * read;
    if (program->one_worker)
        work->longest = MAX(work->longest, work->seconds - before);
    /* Workers keep their whole-tensor buffers, so pinning comes to about twice the budget. */
    if (program->access == ACCESS_WHOLE)
        work->pinned = MIN(work->pinned + read + written, 2.0 * (double)stream->graph->memory_budget);
}

void stream_estimate(const Stream *stream, Work *work)
{
    Arena arena = {0};
    size_t count;
    const TensorGroup *groups = stream_groups(stream, &arena, &count);
    for (size_t i = 0; i < count; i++)
        stream_estimate_group(stream, &groups[i], work);
    arena_free(&arena);
}

uint64_t stream_output_bytes(const Stream *stream)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < stream->sink_count; i++)
        bytes += stream->sinks[i].layout.file_size;
    return bytes;
}

void stream_free(Stream *stream)
{
    for (size_t i = 0; i < stream->sink_count; i++) {
        output_close(&stream->sinks[i].output);
        cJSON_Delete(stream->sinks[i].metadata);
    }
    free(stream->sinks);
    *stream = (Stream){0};
}
