#include "ops/inspect/census.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static void widen(Span *span, double value)
{
    *span = (Span){fmin(span->low, value), fmax(span->high, value)};
}

static void count_type(Census *census, const LoraModule *module)
{
    const char *id = lora_type_id(module);
    int place = 0;
    while (place < census->type_count && census->types[place].id != id)
        place++;
    census->type_count += place == census->type_count;
    size_t count = census->types[place].count + 1;
    for (; place > 0 && census->types[place - 1].count < count; place--)
        census->types[place] = census->types[place - 1];
    census->types[place].id = id;
    census->types[place].label = lora_type_label(module);
    census->types[place].count = count;
}

void census_take(Census *census, const Lora *lora)
{
    *census = (Census){.rank = {NAN, NAN}, .alpha = {NAN, NAN}, .scale = {NAN, NAN}};
    for (const LoraModule *module = lora->modules; module < lora->modules + lora->count; module++) {
        count_type(census, module);
        census->needing_base += lora_needs_base(module);
        if (module->block != NO_BLOCK)
            census->in_block[module->block]++;
        if (module->rank) {
            widen(&census->rank, (double)module->rank);
            widen(&census->alpha, module->alpha);
            widen(&census->scale, module->scale * module->scalar);
        }
    }
}

Label span_label(Span span)
{
    Label label = {""};
    if (isnan(span.low))
        return (Label){"none"};
    append(label.text, sizeof label.text, "%.4g", span.low);
    if (span.high > span.low)
        append(label.text, sizeof label.text, span.low < 0 ? " to %.4g" : "-%.4g", span.high);
    return label;
}

Label census_type_label(const Census *census)
{
    int main = 0, kinds = census->type_count;
    for (int i = 1; i < census->type_count; i++) {
        bool first_plain = strcmp(census->types[0].id, "lora") == 0;
        if (strcmp(census->types[i].id, first_plain ? "locon" : "lora") == 0 &&
            (first_plain || strcmp(census->types[0].id, "locon") == 0)) {
            main = first_plain ? i : 0;
            kinds--;
        }
    }
    Label label = {""};
    append(label.text, sizeof label.text, "%s%s", census->types[main].label, kinds > 1 ? "+" : "");
    return label;
}
