/* Describes a plan, in labelled lines and as JSON. */
#include "job/plan_report.h"

#include "base/path.h"
#include "base/text.h"
#include "model/quantised.h"

#include <assert.h>
#include <inttypes.h>
#include <string.h>

static const struct {
    const char *id, *label;
} actions[ACTION_COUNT] = {
    [ACTION_MERGED] = {"merged", "merged"},
    [ACTION_KEPT] = {"kept", "kept as in A"},
    [ACTION_ONLY_A] = {"one_sided_a", "one-sided from A"},
    [ACTION_ONLY_B] = {"one_sided_b", "one-sided from B"},
    [ACTION_REPLACED] = {"replaced", "taken by --vae"},
    [ACTION_SCALED] = {"scaled", "scaled"},
    [ACTION_ADDED] = {"added", "added"},
    [ACTION_UNCHANGED] = {"unchanged", "unchanged"},
    [ACTION_LEFT_OUT] = {"left_out", "left out"},
    [ACTION_PRUNED] = {"pruned", "pruned"},
    [ACTION_COPIED] = {"copied", "copied"},
    [ACTION_PATCHED] = {"patched", "changed by LoRAs"},
    [ACTION_COMPUTED] = {"computed", "computed"},
    [ACTION_SPARSIFIED] = {"sparsified", "sparsified"},
    [ACTION_FOLDED] = {"folded", "folded into weights"},
    [ACTION_SAMPLED] = {"sampled", "sampled"},

};

static const char *action_label(const Step *step, TensorAction action)
{
    return action == ACTION_ONLY_B && step->operation == &mix_operation ? "one-sided from a later model"
                                                                        : actions[action].label;
}

void plan_report_counts(const Plan *plan, char *text, size_t size)
{
    const Step *step = plan_main_step(plan);
    const char *separator = "";
    for (TensorAction action = 0; action < ACTION_COUNT; action++) {
        if (step_count(step, action)) {
            append(text, size, "%s%zu %s", separator, step_count(step, action), action_label(step, action));
            separator = ", ";
        }
    }
}

/* The steps that the main one needs, and then itself, in the order of recipe_order(). */
typedef struct {
    const Step *steps[MAX_STEPS];
    size_t count;
} StepChain;

static size_t place_in(const StepChain *chain, const Step *step)
{
    size_t place = 0;
    while (place < chain->count && chain->steps[place] != step)
        place++;
    return place;
}

/* NOLINTNEXTLINE(misc-no-recursion): once for each step */
static void add_to_chain(StepChain *chain, const Step *step)
{
    for (size_t i = 0; i < step->input_count; i++)
        if (step->inputs[i].step && place_in(chain, step->inputs[i].step) == chain->count)
            add_to_chain(chain, step->inputs[i].step);
    assert(chain->count < MAX_STEPS);
    chain->steps[chain->count++] = step;
}

static StepChain chain_of(const Plan *plan)
{
    StepChain chain = {0};
    add_to_chain(&chain, plan_main_step(plan));
    return chain;
}

/* The most for any tensor: once, and once more for each pass that only measures. */
static uint32_t count_reads(const Step *step)
{
    const TensorFile *file = step->result_count ? &step->results[0]->model.file : NULL;
    uint32_t passes = 0;
    Arena arena = {0};
    for (size_t i = 0; file && i < file->count; i++) {
        if (file->tensors[i].value && file->tensors[i].value->graph && file->tensors[i].elements) {
            Program program = program_compile(&file->tensors[i].value, 1, &arena);
            uint32_t own = program.passes;
            for (size_t k = 0; own && k < program.instruction_count; k++)
                own += program.instructions[k].node->type->repeats;
            passes = MAX(passes, own);
        }
    }
    arena_free(&arena);
    return passes + 1;
}

static void report_heading(const StepChain *chain, size_t place, Lines *lines)
{
    const Step *step = chain->steps[place];
    const char *method = settings_nth(&step->settings, "method", 0);
    Label number = step_reference(place);
    bool named = place + 1 < chain->count && !step_is_referenced(step->name, MAX_STEPS, &(size_t){0});
    if (chain->count > 1)
        lines_add(lines, "%-8s %s%s%s%s%s%s", number.text, step->operation->name, method ? ", " : "",
                  method ? method : "",
                  !named                       ? ""
                  : step_stands_for_file(step) ? " (in place of "
                                               : " (",
                  named ? step->name : "", named ? ")" : "");
}

/* A step that quantises passes on what its file would hold. */
static Label type_of_input(const Input *input)
{
    const TensorFile *form = input->step ? input->step->results[0]->stored_form : NULL;
    return form ? type_mix_main(form->tensors, form->count) : model_type_label(input->model);
}

static void report_inputs(const StepChain *chain, const Step *step, Lines *lines)
{
    for (size_t i = 0; i < step->input_count; i++) {
        const Input *input = &step->inputs[i];
        const Model *model = input->model;
        Label label = {""}, size = {""};
        if (input->option || step->input_count == 1 || model->lora)
            append(label.text, sizeof label.text, "%s", input->option ? input->option : "input");
        else if (i < 'Z' - 'A' + 1)
            append(label.text, sizeof label.text, "%c", (char)('A' + i));
        else
            append(label.text, sizeof label.text, "model %zu", i + 1);
        if (!input->step)
            append(size.text, sizeof size.text, ", %s",
                   format_size(tensor_file_total_size(&model->file)).text);
        Label number = step_reference(place_in(chain, input->step));
        lines_add(lines, "%-8s %s (%s %s%s)", label.text, input->step ? number.text : model->file.path,
                  family_label(family_first(model->families)), type_of_input(input).text, size.text);
    }
}

static void report_actions(const Step *step, Lines *lines)
{
    const char *heading = "tensors";
    for (TensorAction action = 0; action < ACTION_COUNT; action++) {
        char parts[256] = "";
        for (Part part = 0; part < PART_COUNT; part++)
            if (step->actions[action][part])
                append(parts, sizeof parts, "%s%zu %s", *parts ? ", " : "", step->actions[action][part],
                       part_label(part));
        if (*parts) {
            lines_add(lines, "%-8s %zu %s: %s", heading, step_count(step, action), action_label(step, action),
                      parts);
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
        plan_report_types(sink, lines);
    }
    for (size_t i = 0; i < plan->sidecar_count; i++)
        if (plan->sidecars[i].data)
            lines_add(lines, "%-8s %s", "config", plan->sidecars[i].path);
    for (size_t i = 0; i < plan->recipe_count; i++)
        lines_add(lines, "%-8s %s (the recipe, without weights)", "output", plan->recipes[i].path);
}

/* Models are listed with the inputs. */
static void report_settings(const Settings *settings, Lines *lines)
{
    const Option *option;
    for (size_t i = 0; (option = option_at(settings->tables, i)); i++) {
        if (!settings_store(settings, option) || option->type == OPTION_WEIGHTS)
            continue;
        const char *text;
        if (option->type == OPTION_NUMBER && !(option->flags & OPTION_REPEATED) &&
            settings_text(settings, option->name))
            lines_add(lines, "%-8s %s", option->name, settings_text(settings, option->name));
        else if (option->type == OPTION_CHOICE && settings_text(settings, option->name))
            lines_add(lines, "%-8s %s: %s", option->name, settings_text(settings, option->name),
                      settings_choice(settings, option->name)->help);
        else
            for (size_t n = 0; (text = settings_nth(settings, option->name, n)); n++)
                if (option->type != OPTION_MODEL || option_find_choice(option, text))
                    lines_add(lines, "%-8s %s", option->name, option->type == OPTION_FLAG ? "yes" : text);
    }
}

static void report_weights(const Plan *plan, const Step *step, Lines *lines)
{
    bool swept = (plan->recipe_count && plan->recipes->label) ||
                 (plan->stream.sink_count && plan->stream.sinks->label);
    char row[1024] = "block   ";
    for (size_t w = 0; w < step->weights_count; w++)
        append(row, sizeof row, " %-10s", step_weights_name(&step->weights[w]).text);
    lines_add(lines, "%s", "");
    lines_add(lines, "%s tensors  values%s", row, swept ? "  (of the first output)" : "");
    for (int i = 0; i < step->blocks.count; i++) {
        const Block *block = &step->blocks.items[i];
        *row = '\0';
        for (size_t w = 0; w < step->weights_count; w++)
            append(row, sizeof row, " %-10g", step->weights[w].values[i]);
        lines_add(lines, "%-8s%s %7" PRIu64 " %7s  %s", block->name, row, block->tensors,
                  format_count(block->values).text, block->about);
    }
}

static void report_step(const StepChain *chain, const Step *step, Lines *lines)
{
    report_inputs(chain, step, lines);
    report_actions(step, lines);
    lines_extend(lines, &step->notes);
}

void plan_report_brief(const Plan *plan, Lines *lines)
{
    StepChain chain = chain_of(plan);
    for (size_t i = 0; i < chain.count; i++) {
        report_heading(&chain, i, lines);
        report_step(&chain, chain.steps[i], lines);
    }
    report_outputs(plan, lines);
}

void plan_report_lines(const Recipe *recipe, const Plan *plan, Lines *lines)
{
    StepChain chain = chain_of(plan);
    for (size_t i = 0; i < chain.count; i++) {
        const Step *step = chain.steps[i];
        bool last = i + 1 == chain.count;
        report_heading(&chain, i, lines);
        report_settings(last ? &recipe->settings : &step->settings, lines);
        report_step(&chain, step, lines);
        uint32_t reads = last ? count_reads(step) : 1;
        if (reads > 1)
            lines_add(lines,
                      "%-8s a tensor is read about %u times, since it is measured before it is computed",
                      "passes", reads);
        if (last)
            report_outputs(plan, lines);
        if (step->weights_count)
            report_weights(plan, step, lines);
        if (step->pruned.count)
            lines_add(lines, "%s", "");
        for (size_t n = 0; n < step->pruned.count; n++)
            lines_add(lines, "%-8s %s", "pruned", step->pruned.items[n]);
        if (!last)
            lines_add(lines, "%s", "");
    }
}

static cJSON *actions_to_json(const Step *step)
{
    cJSON *json = cJSON_CreateObject();
    for (TensorAction action = 0; action < ACTION_COUNT; action++) {
        cJSON *parts = cJSON_AddObjectToObject(json, actions[action].id);
        for (Part part = 0; part < PART_COUNT; part++)
            if (step->actions[action][part])
                json_add_number(parts, part_id(part), (double)step->actions[action][part]);
    }
    return json;
}

static void add_output(cJSON *outputs, const char *path, const char *label, uint64_t size,
                       size_t tensor_count)
{
    cJSON *output = cJSON_CreateObject();
    cJSON_AddItemToArray(outputs, output);
    cJSON_AddStringToObject(output, "path", path);
    if (label)
        cJSON_AddStringToObject(output, "value", label);
    json_add_number(output, "size", (double)size);
    json_add_number(output, "tensor_count", (double)tensor_count);
}

static cJSON *step_to_json(const Step *step)
{
    cJSON *json = cJSON_CreateObject();
    cJSON_AddStringToObject(json, "operation", step->operation->name);
    cJSON_AddStringToObject(json, "family", family_id(step->blocks.family));
    cJSON_AddItemToObject(json, "tensors", actions_to_json(step));
    cJSON_AddItemToObject(json, "pruned", json_from_lines(&step->pruned));
    for (size_t i = 0; i < step->weights_count; i++)
        cJSON_AddItemToObject(json, step_weights_name(&step->weights[i]).text,
                              recipe_weights_to_json(&step->blocks, step->weights[i].values));
    for (const cJSON *item = step->details ? step->details->child : NULL; item; item = item->next)
        cJSON_AddItemToObject(json, item->string, cJSON_Duplicate(item, true));
    return json;
}

static cJSON *earlier_step_to_json(const StepChain *chain, const Step *step)
{
    cJSON *json = step_to_json(step), *inputs = cJSON_AddArrayToObject(json, "inputs");
    cJSON_AddStringToObject(json, "name", step->name);
    for (const Input *input = step->inputs; input < step->inputs + step->input_count; input++)
        cJSON_AddItemToArray(
            inputs, cJSON_CreateString(input->step ? step_reference(place_in(chain, input->step)).text
                                                   : input->model->file.path));
    return json;
}

cJSON *plan_report_json(const Plan *plan)
{
    StepChain chain = chain_of(plan);
    const Step *last = chain.steps[chain.count - 1];
    cJSON *json = step_to_json(last), *outputs = cJSON_AddArrayToObject(json, "outputs");
    for (size_t i = 0; i < plan->stream.sink_count; i++) {
        const Sink *sink = &plan->stream.sinks[i];
        add_output(outputs, sink->path, sink->label, sink->layout.file_size, sink->count);
        plan_report_types_json(sink, cJSON_GetArrayItem(outputs, (int)i));
    }
    for (size_t i = 0; i < plan->recipe_count; i++)
        add_output(outputs, plan->recipes[i].path, plan->recipes[i].label, strlen(plan->recipes[i].text), 0);
    if (chain.count == 1)
        return json;
    json_add_number(json, "reads", count_reads(last));
    cJSON *steps = cJSON_AddArrayToObject(json, "steps");
    for (size_t i = 0; i + 1 < chain.count; i++)
        cJSON_AddItemToArray(steps, earlier_step_to_json(&chain, chain.steps[i]));
    return json;
}

/* `is_only` says that the job has no other rounding to tell it from. */
static void report_rounding(const Rounding *rounding, const char *path, bool is_only, Lines *lines,
                            Lines *warnings)
{
    const RoundingLoss *loss = &rounding->loss;
    char cause[96] = "";
    if (loss->tensors)
        append(cause, sizeof cause, ", where the nearest values miss %.0f%% of the change",
               100 * loss->lost / loss->change);
    if (rounding->stochastic)
        lines_add(lines, "%-8s stochastic in %zu tensor%s%s%s%s", "rounding", rounding->stochastic,
                  PLURAL(rounding->stochastic), is_only ? "" : " of ", is_only ? "" : path_last_name(path),
                  cause);
    else if (loss->tensors)
        lines_add(warnings,
                  "%s is rounded to nearest as asked, even in %zu tensor%s%s; --rounding auto keeps it",
                  path_last_name(path), loss->tensors, PLURAL(loss->tensors), cause);
}

void plan_report_rounding(const Plan *plan, cJSON *json, Lines *lines, Lines *warnings)
{
    for (size_t i = 0; i < plan->step_count; i++)
        if (!plan->steps[i]->is_output && !step_stands_for_file(plan->steps[i]))
            report_rounding(&plan->steps[i]->rounding, plan->steps[i]->name, false, lines, warnings);
    cJSON *output = json_get(json, "outputs")->child;
    for (const Sink *sink = plan->stream.sinks; output; sink++, output = output->next) {
        report_rounding(&sink->step->rounding, sink->path, !sink->label, lines, warnings);
        cJSON_AddStringToObject(output, "rounding",
                                sink->step->rounding.stochastic ? "stochastic" : "nearest");
        json_add_number(output, "stochastic_tensors", (double)sink->step->rounding.stochastic);
        plan_report_quant_error(sink, output, lines);
    }
}
