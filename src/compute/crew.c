#include "compute/crew.h"

#include "base/parallel.h"

static bool serve(void *argument, size_t index)
{
    (void)index;
    Crew *crew = argument;
    Error error;
    Lane *lane = crew->device->backend->lane_open(crew->device->index, &error);
    bool ok = lane && crew->work(crew->context, crew, lane, &error);
    if (!ok && !atomic_exchange(&crew->failed, true))
        *crew->error = error;
    if (lane)
        crew->device->backend->lane_close(lane);
    return ok;
}

bool crew_run(const Device *device, unsigned workers,
              bool (*work)(void *context, Crew *crew, Lane *lane, Error *error), void *context, Error *error)
{
    return parallel_for(workers, workers, serve, &(Crew){device, false, work, context, error});
}
