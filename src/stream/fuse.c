#include "stream/fuse.h"

#include "base/array.h"

#include <stdlib.h>
#include <string.h>

bool stream_absorb(Stream *stream, Stream *other, Error *error)
{
    arena_adopt(&stream->arena, &other->arena);
    stream->memory_budget = GREATER(stream->memory_budget, other->memory_budget);
    size_t first_sink = stream->sink_count;
    for (size_t i = 0; i < other->sink_count; i++) {
        if (!ARRAY_GROW(stream->sinks, stream->sink_count))
            return fail_memory(error);
        stream->sinks[stream->sink_count++] = other->sinks[i];
        other->sinks[i] = (Sink){0};
    }
    for (size_t i = 0; i < other->flow_count; i++) {
        Flow *flow = &other->flows[i];
        for (size_t r = 0; r < flow->route_count; r++)
            flow->routes[r].sink += first_sink;
        if (!ARRAY_GROW(stream->flows, stream->flow_count))
            return fail_memory(error);
        stream->flows[stream->flow_count++] = *flow;
    }
    stream_free(other);
    return true;
}

/* A source as one flow reads it. */
typedef struct {
    uint64_t key[10];
    Flow *flow;
} Use;

static Use use_of(Flow *flow, int index)
{
    const Source *source = &flow->sources[index];
    return (Use){{(uintptr_t)source->origin, (uintptr_t)source->tensor, source->key, (uintptr_t)source->read,
                  source->dtype, source->window.first, source->window.run, source->window.stride, flow->count,
                  flow->row_length},
                 flow};
}

static int compare_keys(const void *a, const void *b)
{
    return memcmp(((const Use *)a)->key, ((const Use *)b)->key, sizeof((Use){0}).key);
}

/* Of the flows that read a source, the one with the most sources comes first. */
static int compare_uses(const void *a, const void *b)
{
    const Flow *first = ((const Use *)a)->flow, *second = ((const Use *)b)->flow;
    int order = compare_keys(a, b);
    order = order ? order : second->source_count - first->source_count;
    return order ? order : (first > second) - (first < second);
}

/* Where each of the flow's sources is in the host. */
static bool find_sources(Flow *flow, Flow *host, int places[MAX_SOURCES])
{
    for (int i = 0; i < flow->source_count; i++) {
        Use own = use_of(flow, i);
        for (places[i] = 0; places[i] < host->source_count; places[i]++) {
            Use other = use_of(host, places[i]);
            if (compare_keys(&own, &other) == 0)
                break;
        }
        if (places[i] == host->source_count)
            return false;
    }
    return true;
}

static bool move_routes(Stream *stream, Flow *flow, Flow *host, size_t *room)
{
    int places[MAX_SOURCES] = {0};
    if (host == flow || !find_sources(flow, host, places))
        return true;
    if (host->route_count + flow->route_count > *room) {
        *room = 2 * (host->route_count + flow->route_count);
        Route *routes = arena_alloc(&stream->arena, *room, sizeof *routes);
        if (!routes)
            return false;
        host->routes = memcpy(routes, host->routes, host->route_count * sizeof *routes);
    }
    for (size_t r = 0; r < flow->route_count; r++) {
        Route *route = &host->routes[host->route_count++];
        *route = flow->routes[r];
        for (int i = 0; i < flow->source_count; i++)
            route->source_shift[i] = places[i + flow->routes[r].source_shift[i]] - i;
    }
    flow->route_count = 0;
    return true;
}

bool stream_fuse(Stream *stream, Error *error)
{
    Use *uses = calloc(stream->flow_count * MAX_SOURCES + 1, sizeof *uses);
    size_t *rooms = calloc(stream->flow_count + 1, sizeof *rooms), count = 0;
    bool ok = uses && rooms;
    for (size_t i = 0; ok && i < stream->flow_count; i++)
        for (int k = 0; k < stream->flows[i].source_count; k++)
            uses[count++] = use_of(&stream->flows[i], k);
    if (ok)
        qsort(uses, count, sizeof *uses, compare_uses);
    for (size_t i = 0, leader = 0; ok && i < count; i++) {
        leader = compare_keys(&uses[leader], &uses[i]) == 0 ? leader : i;
        Flow *flow = uses[i].flow, *host = uses[leader].flow;
        if (flow->route_count && host->route_count)
            ok = move_routes(stream, flow, host, &rooms[host - stream->flows]);
    }
    size_t kept = 0;
    for (size_t i = 0; i < stream->flow_count; i++)
        if (stream->flows[i].route_count)
            stream->flows[kept++] = stream->flows[i];
    stream->flow_count = kept;
    free(uses);
    free(rooms);
    return ok || fail_memory(error);
}
