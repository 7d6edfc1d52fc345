/* Measures a LoRA's modules in parallel, and sums them by block. */
#include "analysis/strength.h"

#include "base/memory.h"
#include "ops/analysis.h"

#include <math.h>
#include <stdlib.h>

typedef struct {
    Strength *strength;
    const Lora *lora;
    bool thorough;
} StrengthPass;

static void measure_one(void *context, Algebra *algebra, size_t index)
{
    const StrengthPass *pass = context;
    measure_module(algebra, &pass->lora->modules[index], pass->thorough, &pass->strength->modules[index]);
}

static void add_to(Total *total, const Measure *measure)
{
    total->measured += measure->outcome == MEASURED;
    total->partial += measure->outcome == MEASURED_WITHOUT_BASE;
    total->missing += isnan(measure->norm) != 0;
    if (isnan(measure->norm))
        return;
    total->norm = hypot(total->norm, measure->norm);
    if (!measure->spectrum && measure->norm > 0)
        total->largest = NAN;
    else if (measure->spectrum && measure->spectrum[0] > total->largest)
        total->largest = measure->spectrum[0];
}

void strength_sum(Strength *strength, const Lora *lora)
{
    *strength = (Strength){.modules = strength->modules, .count = strength->count};
    for (size_t i = 0; i < strength->count; i++) {
        add_to(&strength->all, &strength->modules[i]);
        if (lora->modules[i].block != NO_BLOCK)
            add_to(&strength->blocks[lora->modules[i].block], &strength->modules[i]);
    }
}

bool strength_measure(Strength *strength, const Lora *lora, bool thorough, const RunContext *context,
                      Error *error)
{
    *strength = (Strength){.modules = xcalloc(lora->count, sizeof(Measure)), .count = lora->count};
    if (!analysis_share(
            context, &(ParallelFor){lora->count, measure_one, &(StrengthPass){strength, lora, thorough}, 0},
            error) ||
        !tensor_file_check_unchanged(lora->file, error))
        return false;
    strength_sum(strength, lora);
    return true;
}

void strength_free(Strength *strength)
{
    for (size_t i = 0; i < strength->count; i++)
        free(strength->modules[i].spectrum);
    free(strength->modules);
    *strength = (Strength){0};
}

void strength_remarks(const Strength *strength, const Lora *lora, Lines *lines)
{
    for (Outcome outcome = MEASURED_WITHOUT_BASE; outcome <= TOO_LARGE; outcome++) {
        size_t count = 0, first = 0;
        for (size_t i = 0; i < strength->count; i++)
            if (strength->modules[i].outcome == outcome && count++ == 0)
                first = i;
        if (count)
            lines_add(lines, "%s: no true norm for %zu module%s, such as %.120s (%s): %s", lora->file->path,
                      count, PLURAL(count), lora->modules[first].name, lora_type_label(&lora->modules[first]),
                      outcome_remark(outcome));
    }
}
