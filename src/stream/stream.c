#include "stream/stream.h"

#include "base/array.h"
#include "stream/linear.h"

#include <stdlib.h>
#include <string.h>

enum {
    GPU_CHUNK_VALUES = 1 << 19 /* of 16 bits, in a chunk of the CUDA module, which may not be loaded yet */
};

bool stream_add_sink(Stream *stream, const char *path, cJSON *metadata, Error *error)
{
    const char *copy = arena_printf(&stream->arena, "%s", path);
    if (!json_finish(metadata, copy && ARRAY_GROW(stream->sinks, stream->sink_count)))
        return fail_memory(error);
    Sink *sink = &stream->sinks[stream->sink_count++];
    *sink = (Sink){.path = copy, .metadata = metadata, .essential = cJSON_CreateObject()};
    return sink->essential || fail_memory(error);
}

bool stream_add_tensor(Stream *stream, size_t sink, const char *name, const Tensor *like, Dtype dtype,
                       Route *route, Error *error)
{
    Sink *into = &stream->sinks[sink];
    if (!name || !ARRAY_GROW(into->tensors, into->count))
        return fail_memory(error);
    *route = (Route){.sink = sink, .tensor = into->count};
    Tensor *tensor = &into->tensors[into->count++];
    *tensor = (Tensor){.name = name, .dtype = dtype, .rank = like->rank};
    memcpy(tensor->shape, like->shape, sizeof tensor->shape);
    return tensor_measure(tensor) || fail(error, "%.200s is too large as %s", name, dtype_name(dtype));
}

bool stream_add_flow(Stream *stream, const Flow *flow, Error *error)
{
    if (flow->count == 0)
        return true;
    Route *routes = arena_copy(&stream->arena, flow->routes, flow->route_count * sizeof *routes);
    if (!routes || !ARRAY_GROW(stream->flows, stream->flow_count))
        return fail_memory(error);
    stream->flows[stream->flow_count] = *flow;
    stream->flows[stream->flow_count++].routes = routes;
    return true;
}

bool stream_add_copy(Stream *stream, Source source, uint64_t count, Route route, Error *error)
{
    route.stages[0] = &stage_cast;
    route.stage_count = source.dtype != stream_unit(stream_target(stream, &route)->dtype);
    Flow flow = {.count = count, .sources = {source}, .source_count = 1, .routes = &route, .route_count = 1};
    return stream_add_flow(stream, &flow, error);
}

const Tensor *stream_target(const Stream *stream, const Route *route)
{
    return &stream->sinks[route->sink].tensors[route->tensor];
}

size_t stream_unit_size(const Stream *stream, const Route *route)
{
    return dtype_size(stream_unit(stream_target(stream, route)->dtype));
}

uint64_t stream_locate(const Stream *stream, const Route *route, uint64_t index, size_t *count)
{
    return stream_target(stream, route)->offset +
           window_locate(route->window, index, count) * stream_unit_size(stream, route);
}

/* A GPU waits once for each chunk, and more often for a stage that sums or multiplies. */
static void estimate_stage(const Stage *stage, const Flow *flow, Work *work)
{
    double count = (double)flow->count, chunks = 1 + count / GPU_CHUNK_VALUES;
    work->values += count;
    work->seconds += count * stage->nanoseconds * 1e-9;
    work->waits += chunks * (stage->multiplies ? 6 : stage->reach == REACH_CHUNK ? 1 : 2);
}

void stream_estimate_flow(const Stream *stream, const Flow *flow, Work *work)
{
    double count = (double)flow->count, read = 0, written = 0, before = work->seconds;
    Reach reach = REACH_CHUNK;
    for (const Route *route = flow->routes; route < flow->routes + flow->route_count; route++) {
        written += route->stage_count ? count * (double)stream_unit_size(stream, route) : 0;
        for (int i = 0; i < route->stage_count; i++) {
            estimate_stage(route->stages[i], flow, work);
            reach = GREATER(reach, route->stages[i]->reach);
        }
    }
    for (int i = 0; written > 0 && i < flow->source_count; i++)
        read += count * (double)dtype_size(flow->sources[i].dtype);
    work->transferred += written + (reach == REACH_TWO_PASSES ? 2 : 1) * read;
    if (reach != REACH_CHUNK)
        work->longest = GREATER(work->longest, work->seconds - before);
    /* Workers keep their rooms, so pinning comes to about twice the budget. */
    if (reach == REACH_WHOLE)
        work->pinned = LESSER(work->pinned + read + written, 2.0 * (double)stream->memory_budget);
}

void stream_estimate(const Stream *stream, Work *work)
{
    for (size_t i = 0; i < stream->flow_count; i++)
        stream_estimate_flow(stream, &stream->flows[i], work);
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
        cJSON_Delete(stream->sinks[i].essential);
        free(stream->sinks[i].tensors);
    }
    free(stream->sinks);
    free(stream->flows);
    arena_free(&stream->arena);
    *stream = (Stream){0};
}
