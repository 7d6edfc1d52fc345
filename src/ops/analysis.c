#include "ops/analysis.h"

#include "base/thread.h"
#include "compute/worker_pool.h"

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
    const ParallelFor *loop;
    Progress *progress;
    atomic_size_t next;
} LoopState;

static bool work(void *context, WorkerPool *pool, Lane *lane, Error *error)
{
    LoopState *state = context;
    Algebra algebra;
    algebra_init(&algebra, pool->device->backend, lane);
    for (size_t i; !algebra.failed && !pool->failed && (i = state->next++) < state->loop->count;) {
        algebra_reset(&algebra);
        algebra.failed = algebra.failed || !progress_check(state->progress, &algebra.error);
        if (!algebra.failed)
            state->loop->run(state->loop->context, &algebra, i);
        state->progress->done++;
    }
    algebra_free(&algebra);
    if (algebra.failed)
        *error = algebra.error;
    return !algebra.failed;
}

bool analysis_share(const RunContext *context, const ParallelFor *loop, Error *error)
{
    size_t workers = context->threads ? context->threads : MIN(thread_processors(), DEFAULT_MAX_THREADS);
    if (device_is_gpu(context->device))
        workers = device_fit_lanes(context->device, (unsigned)MIN(workers, MAX_GPU_LANES), loop->largest);
    workers = MIN(workers, MIN(loop->count, WHOLE_TENSORS_BUDGET / (loop->largest + 1)));
    context->progress->done = 0;
    context->progress->total = loop->count;
    return worker_pool_run(context->device, (unsigned)MAX(workers, 1), work,
                           &(LoopState){loop, context->progress, 0}, error);
}
