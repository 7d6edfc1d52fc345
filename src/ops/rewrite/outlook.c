#include "ops/rewrite/outlook.h"

#include "ops/rewrite/join.h"

#include <math.h>

/* 0 for a module that a resize leaves as it is. */
static uint64_t highest_rank(const LoraModule *module)
{
    if (module->problem || !lora_is_understood(module) || module->type == LORA_IA3 || module->columns < 2)
        return 0;
    uint64_t rank = join_rank(&(Layer){.first = &(Patch){.module = module}});
    return module->type == LORA_PLAIN ? rank : LESSER(rank, LESSER(module->rows, module->columns));
}

static void add_module(Outlook *outlook, const LoraModule *module, uint64_t rank, const Measure *measure,
                       size_t value_size)
{
    const Tensor *typical = module->tensors[module->tensors[ROLE_LEFT] ? ROLE_LEFT : ROLE_WHOLE];
    double row = (double)(module->rows + module->columns) *
                 (double)(value_size ? value_size : dtype_size(typical->dtype)),
           lost = 0;
    for (size_t i = GREATER(measure->spectrum_count, OUTLOOK_RANKS); i > 0; i--) {
        if (i <= OUTLOOK_RANKS) {
            outlook->errors[i - 1] += lost;
            outlook->bytes[i - 1] += row * (double)LESSER(i, rank);
        }
        lost += measure->spectrum && i <= measure->spectrum_count
                    ? measure->spectrum[i - 1] * measure->spectrum[i - 1]
                    : 0;
    }
}

void outlook_of(Outlook *outlook, const Lora *lora, const Strength *strength, size_t value_size)
{
    *outlook = (Outlook){0};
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
        outlook->count = GREATER(outlook->count, (int)LESSER(rank, OUTLOOK_RANKS));
        outlook->unknown += !measure->spectrum;
        squares += measure->spectrum ? measure->norm * measure->norm : 0;
        add_module(outlook, &lora->modules[i], rank, measure, value_size);
    }
    for (int i = 0; i < outlook->count; i++) {
        outlook->bytes[i] += fixed;
        outlook->errors[i] = squares > 0 ? sqrt(outlook->errors[i] / squares) : 0;
    }
}
