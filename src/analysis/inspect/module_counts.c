/* Counts a LoRA's modules, and puts the counts into a few words. */
#include "analysis/inspect/module_counts.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static void widen(NumberRange *range, double value)
{
    *range = (NumberRange){fmin(range->low, value), fmax(range->high, value)};
}

/* Keeps the commonest type first. The ids are constants, so their addresses can be compared. */
static void count_type(ModuleCounts *counts, const LoraModule *module)
{
    const char *id = lora_type_id(module);
    int place = 0;
    while (place < counts->type_count && counts->types[place].id != id)
        place++;
    assert(place < MAX_TYPES);
    counts->type_count += place == counts->type_count;
    size_t count = counts->types[place].count + 1;
    for (; place > 0 && counts->types[place - 1].count < count; place--)
        counts->types[place] = counts->types[place - 1];
    counts->types[place].id = id;
    counts->types[place].label = lora_type_label(module);
    counts->types[place].count = count;
}

void module_counts_of(ModuleCounts *counts, const Lora *lora)
{
    *counts = (ModuleCounts){.rank = {NAN, NAN}, .alpha = {NAN, NAN}, .scale = {NAN, NAN}};
    for (const LoraModule *module = lora->modules; module < lora->modules + lora->count; module++) {
        count_type(counts, module);
        counts->needing_base += lora_needs_base(module);
        if (module->block != NO_BLOCK)
            counts->in_block[module->block]++;
        if (module->rank) {
            widen(&counts->rank, (double)module->rank);
            widen(&counts->alpha, module->alpha);
            widen(&counts->scale, module->scale * module->scalar);
        }
    }
}

Label number_range_label(NumberRange range)
{
    Label label = {""};
    if (isnan(range.low))
        return (Label){"none"};
    append(label.text, sizeof label.text, "%.4g", range.low);
    if (range.high > range.low)
        append(label.text, sizeof label.text, range.low < 0 ? " to %.4g" : "-%.4g", range.high);
    return label;
}

Label module_counts_type_label(const ModuleCounts *counts)
{
    int main = 0, kinds = counts->type_count;
    for (int i = 1; i < counts->type_count; i++) {
        bool first_plain = strcmp(counts->types[0].id, "lora") == 0;
        if (strcmp(counts->types[i].id, first_plain ? "locon" : "lora") == 0 &&
            (first_plain || strcmp(counts->types[0].id, "locon") == 0)) {
            main = first_plain ? i : 0;
            kinds--;
        }
    }
    Label label = {""};
    append(label.text, sizeof label.text, "%s%s", counts->types[main].label, kinds > 1 ? "+" : "");
    return label;
}
