/* Hands out the write loop's work in the order of the output, which is usually the inputs' too. */
#pragma once

#include "stream/stream.h"

#include <pthread.h>

typedef struct {
    const Flow *flow;
    uint64_t offset;  /* in the first route's sink */
    Reach reach;      /* the widest of its stages' */
    uint64_t urgency; /* higher goes first */
} Item;

/* A chunk, or all of a flow that one worker must see. */
typedef struct {
    const Item *item;
    uint64_t first, count;
} Task;

typedef struct {
    const Stream *stream;
    size_t chunk_bytes;
    Item *items;
    size_t buffer_size; /* that holds any chunk */
    bool has_whole_flows;
    _Atomic uint64_t frontier; /* with one sink and nothing urgent: the offset below which all is written */

    pthread_mutex_t lock; /* over what follows */
    size_t next_item;
    uint64_t next_element;
    unsigned workers;
    uint64_t *working_at; /* for each: where its task starts in the output */
} Schedule;

/* For up to `workers`. False when memory runs out. */
bool schedule_init(Schedule *schedule, Stream *stream, size_t chunk_bytes, unsigned workers);

/* Gives a worker its number. */
unsigned schedule_join(Schedule *schedule);

/* False when there is none left. */
bool schedule_take(Schedule *schedule, unsigned worker, Task *task);
void schedule_finish(Schedule *schedule, unsigned worker);

/* How many elements of the item, from `first`, make the next chunk. */
size_t schedule_chunk(const Schedule *schedule, const Item *item, uint64_t first);
