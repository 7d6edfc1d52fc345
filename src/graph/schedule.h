/* Hands out the write loop's work in the order of the output, which is usually the inputs' too. */
#pragma once

#include "graph/stream.h"

#include <pthread.h>

typedef struct {
    const TensorGroup *group;
    uint64_t offset;        /* in its first sink */
    size_t size;            /* of a value there */
    size_t chunk;           /* the most values at once */
    uint64_t urgency;       /* higher goes first */
    const Packing *packing; /* if it is quantised there */
} ScheduledGroup;

/* A chunk, or all of a tensor that one worker must see. */
typedef struct {
    const ScheduledGroup *item;
    uint64_t first, count;
} WorkUnit;

typedef struct {
    ScheduledGroup *items;
    size_t count;
    size_t buffer_size; /* that holds any chunk */
    bool has_whole_tensors;
    _Atomic uint64_t frontier; /* with one sink and nothing urgent: the offset below which all is written */

    pthread_mutex_t lock; /* over what follows */
    size_t next_item;
    uint64_t next_value;
    unsigned workers;
    uint64_t *working_at; /* for each: where its unit starts in the output */
} Schedule;

/* For up to `workers`. */
void schedule_init(Schedule *schedule, const Stream *stream, size_t chunk_bytes, unsigned workers,
                   Arena *arena);

/* Gives a worker its number. */
unsigned schedule_join(Schedule *schedule);

/* False when there is none left. */
bool schedule_take(Schedule *schedule, unsigned worker, WorkUnit *unit);
void schedule_finish(Schedule *schedule, unsigned worker);

/* How many values of the item, from `first`, make the next chunk. */
size_t schedule_chunk(const ScheduledGroup *item, uint64_t first);
