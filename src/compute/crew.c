#include "compute/crew.h"

#include "base/parallel.h"

static bool serve(void *argument, size_t index)
{
    Crew *crew = argument;
    Error error;
    Lane *lane = crew->device->backend->lane_open(crew->device->index, &error);
    bool ok = lane && crew->work(crew->context, crew, lane, &error);
    if (!ok && !atomic_exchange(&crew->failed, true))
        *crew->error = error;
    if (lane && device_is_gpu(crew->device))
        crew->usages[index] = crew->device->backend->lane_usage(lane);
    if (lane)
        crew->device->backend->lane_close(lane);
    return ok;
}

bool crew_run(const Device *device, unsigned workers,
              bool (*work)(void *context, Crew *crew, Lane *lane, Error *error), void *context, Error *error)
{
    DeviceUsage usages[MAX_WORKERS] = {0};
    workers = LESSER(workers, MAX_WORKERS);
    bool ok = parallel_for(workers, workers, serve, &(Crew){device, false, work, context, error, usages});
    for (unsigned i = 0; device->usage && i < workers; i++)
        device_usage_add(device->usage, &usages[i]);
    return ok;
}
