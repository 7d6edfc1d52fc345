#include "ops/analysis.h"

#include "base/thread.h"
#include "compute/crew.h"

enum {
    DEFAULT_MAX_THREADS = 16,
    MAX_GPU_LANES = 4 /* whose small products overlap; more would only take memory */
};

void analysis_free(Analysis *analysis)
{
    if (!analysis)
        return;
    if (analysis->close)
        analysis->close(analysis);
    lines_free(&analysis->notes);
    lines_free(&analysis->warnings);
}

typedef struct {
    const Pieces *pieces;
    Progress *progress;
    atomic_size_t next;
} Sharing;

static bool work(void *context, Crew *crew, Lane *lane, Error *error)
{
    Sharing *sharing = context;
    Algebra algebra;
    algebra_init(&algebra, crew->device->backend, lane);
    for (size_t i; !algebra.failed && !crew->failed && (i = sharing->next++) < sharing->pieces->count;) {
        algebra_reset(&algebra);
        algebra.failed = algebra.failed || !progress_check(sharing->progress, &algebra.error);
        if (!algebra.failed)
            sharing->pieces->run(sharing->pieces->context, &algebra, i);
        sharing->progress->done++;
    }
    algebra_free(&algebra);
    if (algebra.failed)
        *error = algebra.error;
    return !algebra.failed;
}

bool analysis_share(const Workplace *place, const Pieces *pieces, Error *error)
{
    size_t workers = place->threads ? place->threads : LESSER(thread_processors(), DEFAULT_MAX_THREADS);
    if (device_is_gpu(place->device))
        workers = device_fit_lanes(place->device, (unsigned)LESSER(workers, MAX_GPU_LANES), pieces->largest);
    workers = LESSER(workers, LESSER(pieces->count, WHOLE_FLOWS_BUDGET / (pieces->largest + 1)));
    place->progress->done = 0;
    place->progress->total = pieces->count;
    return crew_run(place->device, (unsigned)GREATER(workers, 1), work,
                    &(Sharing){pieces, place->progress, 0}, error);
}
