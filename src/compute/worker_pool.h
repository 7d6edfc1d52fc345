/* Workers that each have a lane of one device. */
#pragma once

#include "compute/device.h"

#include <stdatomic.h>

typedef struct WorkerPool {
    const Device *device;
    atomic_bool failed; /* and so the others should stop */
    bool (*work)(void *context, struct WorkerPool *pool, Lane *lane, Error *error);
    void *context;
    Error *error;
    DeviceUsage *usages; /* one for each worker */
} WorkerPool;

/* Calls `work` once on each of up to `workers` threads, the caller among them. The first failure is told. */
bool worker_pool_run(const Device *device, unsigned workers,
                     bool (*work)(void *context, WorkerPool *pool, Lane *lane, Error *error), void *context,
                     Error *error);
