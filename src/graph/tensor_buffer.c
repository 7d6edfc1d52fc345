#include "graph/tensor_buffer.h"

#include "compute/cpu.h"

enum {
    SMALL_BUFFER = 32 << 20
};

typedef struct {
    size_t buffer, scratch, total;
} Need;

static Need need_of(const Program *program, const Backend *backend)
{
    Need need = {program_buffer_bytes(program, program->count),
                 MAX(program_scratch_bytes(program, backend), 1), 0};
    size_t hidden = program_needs(program, NEEDS_TRANSFORMS) ? backend->filter_bytes(program->count) : 0;
    need.total = need.buffer + need.scratch + hidden;
    return need;
}

size_t tensor_buffer_bytes(const Program *program, const Backend *backend)
{
    return need_of(program, backend).total;
}

static void release(TensorBuffer *whole)
{
    if (!whole->taken)
        return;
    whole->backend->buffer_free(whole->lane, &whole->buffer);
    whole->backend->buffer_free(whole->lane, &whole->scratch);
    whole->backend->lane_trim(whole->lane);
    budget_return(whole->budget, whole->taken);
    whole->taken = 0;
}

/* Tensors come largest first, so a buffer is given up only when it has grown too large for others to get in.
 */
static bool still_suits(const TensorBuffer *whole, const Backend *backend, Need need)
{
    return whole->backend == backend && need.buffer <= whole->buffer.size &&
           need.scratch <= whole->scratch.size && need.total <= whole->taken &&
           !(whole->taken > need.total + need.total / 4 && budget_is_wanted(whole->budget));
}

bool tensor_buffer_enter(TensorBuffer *whole, const Program *program, Evaluator *evaluator, Error *error)
{
    Need need = need_of(program, evaluator->backend);
    bool too_large = need.total > whole->budgets->largest;
    if (too_large) {
        if (!whole->cpu_lane && !(whole->cpu_lane = cpu_backend.lane_open(0, error)))
            return false;
        if (!whole->cpu_algebra.lane)
            algebra_init(&whole->cpu_algebra, &cpu_backend, whole->cpu_lane);
        evaluator->algebra = &whole->cpu_algebra;
        evaluator->backend = &cpu_backend;
        evaluator->lane = whole->cpu_lane;
        need = need_of(program, evaluator->backend);
    }
    if (!still_suits(whole, evaluator->backend, need)) {
        release(whole);
        whole->budget = too_large ? &whole->budgets->on_cpu : &whole->budgets->on_device;
        budget_take(whole->budget, need.total);
        whole->taken = need.total;
        whole->backend = evaluator->backend;
        whole->lane = evaluator->lane;
        if (!whole->backend->buffer_alloc(whole->lane, need.buffer, &whole->buffer, error) ||
            !whole->backend->scratch_alloc(whole->lane, need.scratch, &whole->scratch, error))
            return false;
    }
    evaluator->buffer = &whole->buffer;
    evaluator->scratch = whole->scratch.device;
    return true;
}

void tensor_buffer_rest(TensorBuffer *whole)
{
    if (whole->taken > SMALL_BUFFER || (whole->taken && budget_is_wanted(whole->budget)))
        release(whole);
}

void tensor_buffer_close(TensorBuffer *whole)
{
    release(whole);
    algebra_free(&whole->cpu_algebra);
    cpu_backend.lane_close(whole->cpu_lane);
    whole->cpu_lane = NULL;
}
