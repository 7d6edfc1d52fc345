/* The error of a truncated SVD is the norm of the singular values that it drops. */
#include "analysis/resize_estimate.h"

#include "ops/lora_factor/low_rank.h"

#include <math.h>

/* 0 for a module that a resize leaves as it is. */
static uint64_t highest_rank(const LoraModule *module)
{
    if (module->problem || !lora_is_understood(module) || module->type == LORA_IA3 || module->columns < 2)
        return 0;
    uint64_t rank = join_rank(&(TensorDelta){.first = &(ModuleDelta){.module = module}});
    return module->type == LORA_PLAIN ? rank : MIN(rank, MIN(module->rows, module->columns));
}

static void add_module(ResizeEstimate *estimate, const LoraModule *module, uint64_t rank,
                       const Measure *measure, size_t value_size)
{
    const Tensor *typical = module->tensors[module->tensors[ROLE_LEFT] ? ROLE_LEFT : ROLE_WHOLE];
    double row = (double)(module->rows + module->columns) *
                 (double)(value_size ? value_size : dtype_size(typical->dtype)),
           lost = 0;
    for (size_t i = MAX(measure->spectrum_count, ESTIMATE_RANKS); i > 0; i--) {
        if (i <= ESTIMATE_RANKS) {
            estimate->errors[i - 1] += lost;
            estimate->bytes[i - 1] += row * (double)MIN(i, rank);
        }
        lost += measure->spectrum && i <= measure->spectrum_count
                    ? measure->spectrum[i - 1] * measure->spectrum[i - 1]
                    : 0;
    }
}

void resize_estimate_of(ResizeEstimate *estimate, const Lora *lora, const Strength *strength,
                        size_t value_size)
{
    *estimate = (ResizeEstimate){0};
    double squares = 0, fixed = (double)lora->file->header_size;
    for (size_t i = 0; i < lora->file->count; i++) {
        LoraMember member = lora->members[i];
        if (!member.module || member.role >= ROLE_BIAS || !highest_rank(member.module))
            fixed += (double)lora->file->tensors[i].bytes;
    }
    for (size_t i = 0; i < lora->count; i++) {
        const Measure *measure = &strength->modules[i];
        uint64_t rank = highest_rank(&lora->modules[i]);
        if (!rank)
            continue;
        estimate->count = MAX(estimate->count, (int)MIN(rank, ESTIMATE_RANKS));
        estimate->unknown += !measure->spectrum;
        squares += measure->spectrum ? measure->norm * measure->norm : 0;
        add_module(estimate, &lora->modules[i], rank, measure, value_size);
    }
    for (int i = 0; i < estimate->count; i++) {
        estimate->bytes[i] += fixed;
        estimate->errors[i] = squares > 0 ? sqrt(estimate->errors[i] / squares) : 0;
    }
}
