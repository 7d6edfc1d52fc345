#include "graph/schedule.h"

#include "graph/encode.h"

#include <assert.h>
#include <stdlib.h>

/* Where they may, chunks end on round offsets of the output, which the page cache takes in large pieces. */
size_t schedule_chunk(const ScheduledGroup *item, uint64_t first)
{
    const Program *program = &item->group->program;
    bool free_to_cut = program->tile == 1 && item->chunk < program->count;
    uint64_t past_round = free_to_cut ? (item->offset / item->size + first) % item->chunk : 0;
    return MIN(program->count - first, item->chunk - past_round);
}

static int compare_items(const void *a, const void *b)
{
    const ScheduledGroup *first = a, *second = b;
    if (first->urgency != second->urgency)
        return first->urgency > second->urgency ? -1 : 1;
    return (first->offset > second->offset) - (first->offset < second->offset);
}

static ScheduledGroup schedule_group(const TensorGroup *group, size_t chunk_bytes)
{
    const Program *program = &group->program;
    const Sink *sink = group->destinations->sink;
    const Tensor *tensor = &sink->tensors[group->destinations->tensor];
    /* A quantised value takes about a byte, but what it is made from takes more. */
    size_t size = dtype_size(tensor->value->dtype),
           limit = chunk_bytes / (group->destinations->parts ? sizeof(uint16_t) : size);
    limit = MAX(limit - limit % program->tile, program->tile);
    /* Whole tensors go first, and by size: the workers then end together, and keep their memory and FFT
     * plans. An output that holds its own hashes gains more from its own order, in which hashing can follow
     * the write. */
    bool whole = program->access == ACCESS_WHOLE;
    return (ScheduledGroup){group,
                            tensor->offset,
                            size,
                            whole ? program->count : MIN(limit, program->count),
                            whole && !sink->self_hashed ? program->count : 0,
                            node_encoded_packing(tensor->value)};
}

void schedule_init(Schedule *schedule, const Stream *stream, size_t chunk_bytes, unsigned workers,
                   Arena *arena)
{
    *schedule = (Schedule){.buffer_size = 1,
                           .lock = PTHREAD_MUTEX_INITIALIZER,
                           .working_at = arena_alloc(arena, workers, sizeof(uint64_t))};
    const TensorGroup *groups = stream_groups(stream, arena, &schedule->count);
    schedule->items = arena_alloc(arena, schedule->count, sizeof(ScheduledGroup));
    for (size_t i = 0; i < schedule->count; i++) {
        const Program *program = &groups[i].program;
        schedule->items[i] = schedule_group(&groups[i], chunk_bytes);
        schedule->has_whole_tensors |= program->access == ACCESS_WHOLE;
        if (program->access != ACCESS_WHOLE)
            schedule->buffer_size =
                MAX(schedule->buffer_size, program_buffer_bytes(program, schedule->items[i].chunk));
    }
    qsort(schedule->items, schedule->count, sizeof *schedule->items, compare_items);
}

unsigned schedule_join(Schedule *schedule)
{
    pthread_mutex_lock(&schedule->lock);
    unsigned worker = schedule->workers++;
    schedule->working_at[worker] = UINT64_MAX;
    pthread_mutex_unlock(&schedule->lock);
    return worker;
}

static uint64_t next_offset(const Schedule *schedule)
{
    const ScheduledGroup *item = &schedule->items[schedule->next_item];
    const Packing *packing = item->packing;
    return item->offset + (packing ? encoding_bytes(packing->encoding, schedule->next_value)
                                   : schedule->next_value * item->size);
}

bool schedule_take(Schedule *schedule, unsigned worker, WorkUnit *unit)
{
    pthread_mutex_lock(&schedule->lock);
    bool found = schedule->next_item < schedule->count;
    if (found) {
        const ScheduledGroup *item = &schedule->items[schedule->next_item];
        const Program *program = &item->group->program;
        uint64_t first = schedule->next_value;
        *unit = (WorkUnit){item, first, program->one_worker ? program->count : schedule_chunk(item, first)};
        schedule->working_at[worker] = next_offset(schedule);
        schedule->next_value += unit->count;
        assert(unit->count > 0 && schedule->next_value <= program->count);
        if (schedule->next_value == program->count) {
            schedule->next_item++;
            schedule->next_value = 0;
        }
    }
    pthread_mutex_unlock(&schedule->lock);
    return found;
}

void schedule_finish(Schedule *schedule, unsigned worker)
{
    pthread_mutex_lock(&schedule->lock);
    schedule->working_at[worker] = UINT64_MAX;
    uint64_t frontier = schedule->next_item < schedule->count
                            ? next_offset(schedule)
                            : schedule->items->group->destinations->sink->layout.file_size;
    for (unsigned i = 0; i < schedule->workers; i++)
        frontier = MIN(frontier, schedule->working_at[i]);
    if (schedule->items[0].urgency == 0)
        schedule->frontier = frontier;
    pthread_mutex_unlock(&schedule->lock);
}
