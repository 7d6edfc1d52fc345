#include "stream/schedule.h"

#include "stream/workspace.h"

#include <stdlib.h>

static uint64_t start_of(const Schedule *schedule, const Flow *flow, uint64_t first)
{
    return stream_locate(schedule->stream, flow->routes, first, &(size_t){1});
}

static size_t chunk_limit(const Schedule *schedule, const Flow *flow)
{
    size_t limit = schedule->chunk_bytes / stream_unit_size(schedule->stream, flow->routes);
    return flow->row_length ? GREATER(limit - limit % flow->row_length, flow->row_length) : limit;
}

/* Where they may, chunks end on round offsets of the output, which the page cache takes in large pieces. */
size_t schedule_chunk(const Schedule *schedule, const Item *item, uint64_t first)
{
    const Flow *flow = item->flow;
    if (item->reach == REACH_WHOLE)
        return flow->count;
    size_t limit = chunk_limit(schedule, flow);
    uint64_t position = item->offset / stream_unit_size(schedule->stream, flow->routes) + first;
    return LESSER(flow->count - first, flow->row_length ? limit : limit - position % limit);
}

static int compare_items(const void *a, const void *b)
{
    const Item *first = a, *second = b;
    if (first->urgency != second->urgency)
        return first->urgency > second->urgency ? -1 : 1;
    return (first->offset > second->offset) - (first->offset < second->offset);
}

bool schedule_init(Schedule *schedule, Stream *stream, size_t chunk_bytes, unsigned workers)
{
    *schedule = (Schedule){.stream = stream,
                           .chunk_bytes = chunk_bytes,
                           .items = arena_alloc(&stream->arena, stream->flow_count, sizeof(Item)),
                           .buffer_size = 1,
                           .lock = PTHREAD_MUTEX_INITIALIZER,
                           .working_at = arena_alloc(&stream->arena, workers, sizeof(uint64_t))};
    if (!schedule->items || !schedule->working_at)
        return false;
    for (size_t i = 0; i < stream->flow_count; i++) {
        const Flow *flow = &stream->flows[i];
        Item *item = &schedule->items[i];
        *item = (Item){flow, start_of(schedule, flow, 0), REACH_CHUNK, 0};
        for (const Route *route = flow->routes; route < flow->routes + flow->route_count; route++)
            for (int stage = 0; stage < route->stage_count; stage++)
                item->reach = GREATER(item->reach, route->stages[stage]->reach);
        /* Whole flows go first, and by size: the workers then end together, and keep their memory and FFT
         * plans. A sealed output gains more from its own order, in which hashing can follow the write. */
        item->urgency = item->reach == REACH_WHOLE && !stream->sinks[0].sealed ? flow->count : 0;
        size_t size = slots_for(stream, flow, LESSER(flow->count, chunk_limit(schedule, flow))).size;
        schedule->has_whole_flows |= item->reach == REACH_WHOLE;
        if (item->reach != REACH_WHOLE)
            schedule->buffer_size = GREATER(schedule->buffer_size, size);
    }
    qsort(schedule->items, stream->flow_count, sizeof *schedule->items, compare_items);
    return true;
}

unsigned schedule_join(Schedule *schedule)
{
    pthread_mutex_lock(&schedule->lock);
    unsigned worker = schedule->workers++;
    schedule->working_at[worker] = UINT64_MAX;
    pthread_mutex_unlock(&schedule->lock);
    return worker;
}

bool schedule_take(Schedule *schedule, unsigned worker, Task *task)
{
    pthread_mutex_lock(&schedule->lock);
    bool found = schedule->next_item < schedule->stream->flow_count;
    if (found) {
        const Item *item = &schedule->items[schedule->next_item];
        uint64_t first = schedule->next_element;
        *task =
            (Task){item, first,
                   item->reach == REACH_CHUNK ? schedule_chunk(schedule, item, first) : item->flow->count};
        schedule->working_at[worker] = start_of(schedule, item->flow, first);
        schedule->next_element += task->count;
        if (schedule->next_element == item->flow->count) {
            schedule->next_item++;
            schedule->next_element = 0;
        }
    }
    pthread_mutex_unlock(&schedule->lock);
    return found;
}

/* Flows go out in the order of their starts, but the next one may lie between a strided one's runs. */
void schedule_finish(Schedule *schedule, unsigned worker)
{
    const Stream *stream = schedule->stream;
    pthread_mutex_lock(&schedule->lock);
    schedule->working_at[worker] = UINT64_MAX;
    uint64_t frontier = stream->sinks[0].layout.file_size;
    if (schedule->next_item < stream->flow_count)
        frontier = start_of(schedule, schedule->items[schedule->next_item].flow, schedule->next_element);
    if (schedule->next_item + 1 < stream->flow_count)
        frontier = LESSER(frontier, schedule->items[schedule->next_item + 1].offset);
    for (unsigned i = 0; i < schedule->workers; i++)
        frontier = LESSER(frontier, schedule->working_at[i]);
    if (schedule->items[0].urgency == 0)
        schedule->frontier = frontier;
    pthread_mutex_unlock(&schedule->lock);
}
