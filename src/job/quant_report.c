/* Says how a quantised output is stored, and how far what was written lies from the exact result. */
#include "job/plan_report.h"

#include "graph/encode.h"
#include "model/quantised.h"

#include <math.h>

static const TensorFile *quantised_form(const Sink *sink)
{
    const TensorFile *form = sink->step->results[0]->stored_form;
    for (size_t i = 0; form && i < form->count; i++)
        if (form->tensors[i].packing)
            return form;
    return NULL;
}

static size_t count_copied(const TensorFile *form)
{
    size_t count = 0;
    for (const Tensor *tensor = form->tensors; tensor < form->tensors + form->count; tensor++)
        count += tensor->packing && !node_encoded_packing(tensor->packing->parts[PACKED_CODES]->value);
    return count;
}

void plan_report_types(const Sink *sink, Lines *lines)
{
    const TensorFile *form = quantised_form(sink);
    if (!form)
        return;
    TypeMix mix;
    type_mix_of(&mix, form->tensors, form->count);
    char text[512] = "";
    for (size_t i = 0; i < mix.count; i++)
        append(text, sizeof text, "%s%zu %s", i ? ", " : "", mix.items[i].tensors, mix.items[i].name.text);
    size_t copied = count_copied(form);
    if (copied)
        append(text, sizeof text, "; %zu of the quantised keep%s bits", copied,
               copied == 1 ? "s its" : " their");
    lines_add(lines, "%-8s %s", "stored", text);
}

void plan_report_types_json(const Sink *sink, cJSON *output)
{
    const TensorFile *form = quantised_form(sink);
    if (!form)
        return;
    cJSON *json = cJSON_AddObjectToObject(output, "quant");
    cJSON_AddItemToObject(json, "stored_types", type_mix_json(form->tensors, form->count));
    json_add_number(json, "copied_tensors", (double)count_copied(form));
}

static double error_of(const ChangeStats *stats)
{
    return stats->encoded > 0 ? sqrt(stats->encoding_error / stats->encoded) : 0;
}

void plan_report_quant_error(const Sink *sink, cJSON *output, Lines *lines)
{
    cJSON *json = (cJSON *)json_get(output, "quant");
    ChangeStats sum = {0};
    size_t count = 0, worst = 0;
    for (size_t i = 0; json && i < sink->count; i++) {
        const ChangeStats *own = &sink->written[i].change;
        if (!node_encoded_packing(sink->tensors[i].value))
            continue;
        change_stats_add(&sum, own);
        if (count++ == 0 || error_of(own) > error_of(&sink->written[worst].change))
            worst = i;
    }
    if (!json)
        return;
    json_add_number(json, "encoded_tensors", (double)count);
    json_add_number(json, "error", error_of(&sum));
    if (!count)
        return;
    double most = error_of(&sink->written[worst].change);
    cJSON_AddStringToObject(json, "worst_tensor", sink->tensors[worst].name);
    json_add_number(json, "worst_error", most);
    char text[400] = "";
    if (sink->label)
        append(text, sizeof text, " for %.100s", sink->label);
    if (count > 1)
        append(text, sizeof text, "; most in %.200s: %.2f%%", sink->tensors[worst].name, 100 * most);
    lines_add(lines, "%-8s %.2f%% in the %zu tensor%s that %s quantised%s", "error", 100 * error_of(&sum),
              count, PLURAL(count), count == 1 ? "was" : "were", text);
}
