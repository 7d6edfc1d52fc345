#include "job/plan_report.h"

#include "base/text.h"

#include <inttypes.h>

static const struct {
    const char *id, *label;
} fates[FATE_COUNT] = {
    [FATE_MERGED] = {"merged", "merged"},
    [FATE_KEPT] = {"kept", "kept as in A"},
    [FATE_ONLY_A] = {"one_sided_a", "one-sided from A"},
    [FATE_ONLY_B] = {"one_sided_b", "one-sided from B"},
    [FATE_REPLACED] = {"replaced", "taken by --vae"},
    [FATE_SCALED] = {"scaled", "scaled"},
    [FATE_ADDED] = {"added", "added"},
    [FATE_UNCHANGED] = {"unchanged", "unchanged"},
    [FATE_LEFT_OUT] = {"left_out", "left out"},
    [FATE_PRUNED] = {"pruned", "pruned"},
    [FATE_COPIED] = {"copied", "copied"},
    [FATE_PATCHED] = {"patched", "changed by LoRAs"},
    [FATE_COMPUTED] = {"computed", "computed"},
    [FATE_THINNED] = {"sparsified", "sparsified"},
    [FATE_FOLDED] = {"folded", "folded into weights"},
    [FATE_SAMPLED] = {"sampled", "sampled"},

};

void plan_report_counts(const Plan *plan, char *text, size_t size)
{
    const char *separator = "";
    for (Fate fate = 0; fate < FATE_COUNT; fate++) {
        if (plan_count(plan, fate)) {
            append(text, size, "%s%zu %s", separator, plan_count(plan, fate), fates[fate].label);
            separator = ", ";
        }
    }
}

static void report_inputs(const Plan *plan, Lines *lines)
{
    for (size_t i = 0; i < plan->input_count; i++) {
        const Model *model = plan->inputs[i].model;
        char letter[] = {(char)('A' + i), '\0'};
        bool lettered = plan->input_count > 1 && !model->lora;
        lines_add(lines, "%-8s %s (%s %s, %s)",
                  plan->inputs[i].option ? plan->inputs[i].option
                  : lettered             ? letter
                                         : "input",
                  model->file.path, family_label(family_first(model->families)),
                  dtype_name(model_main_dtype(model)),
                  format_size(tensor_file_total_size(&model->file)).text);
    }
}

static void report_fates(const Plan *plan, Lines *lines)
{
    const char *heading = "tensors";
    for (Fate fate = 0; fate < FATE_COUNT; fate++) {
        char parts[256] = "";
        for (Part part = 0; part < PART_COUNT; part++)
            if (plan->fates[fate][part])
                append(parts, sizeof parts, "%s%zu %s", *parts ? ", " : "", plan->fates[fate][part],
                       part_label(part));
        if (*parts) {
            lines_add(lines, "%-8s %zu %s: %s", heading, plan_count(plan, fate), fates[fate].label, parts);
            heading = "";
        }
    }
}

static void report_outputs(const Plan *plan, Lines *lines)
{
    for (size_t i = 0; i < plan->stream.sink_count; i++) {
        const Sink *sink = &plan->stream.sinks[i];
        lines_add(lines, "%-8s %s (%s, %zu tensor%s)", "output", sink->path,
                  format_size(sink->layout.file_size).text, sink->count, PLURAL(sink->count));
    }
    for (size_t i = 0; i < plan->companion_count; i++)
        lines_add(lines, "%-8s %s", "config", plan->companions[i].path);
}

static void report_settings(const Recipe *recipe, Lines *lines)
{
    const Settings *settings = &recipe->settings;
    const Option *option;
    for (size_t i = 0; (option = option_at(settings->tables, i)); i++) {
        if (!(option->flags & OPTION_STORED) || option->type == OPTION_WEIGHTS)
            continue;
        const char *text;
        if (option->type == OPTION_NUMBER && !(option->flags & OPTION_REPEATED) &&
            settings_text(settings, option->name))
            lines_add(lines, "%-8s %s", option->name, settings_text(settings, option->name));
        else if (option->type == OPTION_CHOICE)
            lines_add(lines, "%-8s %s: %s", option->name, settings_text(settings, option->name),
                      settings_choice(settings, option->name)->help);
        else
            for (size_t n = 0; (text = settings_nth(settings, option->name, n)); n++)
                lines_add(lines, "%-8s %s", option->name, option->type == OPTION_FLAG ? "yes" : text);
    }
}

static void report_weights(const Plan *plan, Lines *lines)
{
    char row[256] = "block   ";
    for (size_t w = 0; w < plan->weights_count; w++)
        append(row, sizeof row, " %-10s", plan_weights_name(&plan->weights[w]).text);
    lines_add(lines, "%s", "");
    lines_add(lines, "%s tensors  values%s", row,
              plan->stream.sinks[0].label ? "  (of the first output)" : "");
    for (int i = 0; i < plan->blocks.count; i++) {
        const Block *block = &plan->blocks.items[i];
        *row = '\0';
        for (size_t w = 0; w < plan->weights_count; w++)
            append(row, sizeof row, " %-10g", plan->weights[w].values[i]);
        lines_add(lines, "%-8s%s %7" PRIu64 " %7s  %s", block->name, row, block->tensors,
                  format_count(block->values).text, block->about);
    }
}

void plan_report_brief(const Plan *plan, Lines *lines)
{
    report_inputs(plan, lines);
    report_fates(plan, lines);
    lines_extend(lines, &plan->notes);
    report_outputs(plan, lines);
}

void plan_report_lines(const Recipe *recipe, const Plan *plan, Lines *lines)
{
    report_settings(recipe, lines);
    plan_report_brief(plan, lines);
    if (plan->weights_count)
        report_weights(plan, lines);
    if (plan->pruned.count)
        lines_add(lines, "%s", "");
    for (size_t i = 0; i < plan->pruned.count; i++)
        lines_add(lines, "%-8s %s", "pruned", plan->pruned.items[i]);
}

static cJSON *fates_to_json(const Plan *plan)
{
    cJSON *json = cJSON_CreateObject();
    bool ok = true;
    for (Fate fate = 0; ok && fate < FATE_COUNT; fate++) {
        cJSON *parts = cJSON_CreateObject();
        ok = json_put(json, fates[fate].id, parts);
        for (Part part = 0; ok && part < PART_COUNT; part++)
            ok = !plan->fates[fate][part] ||
                 json_put(parts, part_id(part), json_exact_number((double)plan->fates[fate][part]));
    }
    return json_finish(json, ok);
}

static cJSON *outputs_to_json(const Stream *stream)
{
    cJSON *json = cJSON_CreateArray();
    bool ok = true;
    for (size_t i = 0; ok && i < stream->sink_count; i++) {
        const Sink *sink = &stream->sinks[i];
        cJSON *output = cJSON_CreateObject();
        ok = json_push(json, output) && json_put(output, "path", cJSON_CreateString(sink->path)) &&
             (!sink->label || json_put(output, "value", cJSON_CreateString(sink->label))) &&
             json_put(output, "size", json_exact_number((double)sink->layout.file_size)) &&
             json_put(output, "tensor_count", json_exact_number((double)sink->count));
    }
    return json_finish(json, ok);
}

cJSON *plan_report_json(const Recipe *recipe, const Plan *plan)
{
    cJSON *json = cJSON_CreateObject();
    bool ok = json_put(json, "operation", cJSON_CreateString(recipe->operation->name)) &&
              json_put(json, "family", cJSON_CreateString(family_id(plan->blocks.family))) &&
              json_put(json, "outputs", outputs_to_json(&plan->stream)) &&
              json_put(json, "tensors", fates_to_json(plan)) &&
              json_put(json, "pruned", json_from_lines(&plan->pruned));
    for (size_t i = 0; ok && i < plan->weights_count; i++)
        ok = json_put(json, plan_weights_name(&plan->weights[i]).text,
                      recipe_weights_to_json(&plan->blocks, plan->weights[i].values));
    for (const cJSON *item = plan->details ? plan->details->child : NULL; ok && item; item = item->next)
        ok = json_put(json, item->string, cJSON_Duplicate(item, true));
    return json_finish(json, ok);
}
