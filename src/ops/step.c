/* What operations use while they build: their inputs, their weights, and the report. */
#include "ops/step.h"

#include "base/array.h"
#include "base/memory.h"
#include "ops/plan.h"
#include "weights/weights.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

Allowed step_allowed(Step *step)
{
    return (Allowed){step->plan->allowed, &step->warnings};
}

const Model *step_input(const Step *step, const char *option, size_t index)
{
    if (!option)
        return index < step->operand_count ? step->inputs[index].model : NULL;
    for (size_t i = step->operand_count; i < step->input_count; i++)
        if (strcmp(step->inputs[i].option, option) == 0 && index-- == 0)
            return step->inputs[i].model;
    return NULL;
}

const Lora *step_lora(const Step *step, const char *option, size_t index, Error *error)
{
    return model_as_lora(step_input(step, option, index), error);
}

const Model *step_checkpoint(const Step *step, const char *option, size_t index, const char *advice,
                             Error *error)
{
    const Model *model = step_input(step, option, index);
    if (!model->lora)
        return model_check_readable(model, error) ? model : NULL;
    error_set(error, ERROR_FAILED, "%s is a LoRA, %s", model->file.path, advice);
    if (option)
        error_prefix(error, "--%s", option);
    return NULL;
}

const char *step_output(const Step *step)
{
    const char *path = step->is_output ? settings_nth(&step->settings, "output", 0) : NULL;
    return path ? path : "";
}

const TensorFile *step_folder(const Step *step)
{
    while (step->operand_count && step->inputs->step)
        step = step->inputs->step;
    return step->operand_count && step->inputs->model->file.folder ? &step->inputs->model->file : NULL;
}

ModelNode *step_add_result(Step *step, cJSON *metadata)
{
    ModelNode *result = arena_alloc(step->arena, 1, sizeof *result);
    /* While it is built, what it lacks is the first input's lack. */
    model_node_init(result, step->input_count ? step->inputs->model->file.path : step->name, metadata);
    ARRAY_GROW(step->results, step->result_count);
    return step->results[step->result_count++] = result;
}

bool step_check_weight(Step *step, const char *option, const char *place, double weight, Error *error)
{
    return fabs(weight) < LARGE_WEIGHT ||
           step_refuse(
               step, ALLOW_LARGE_WEIGHT, error,
               "--%s: %.200s is %g, far outside 0 to 1; write 50%% as 0.5, with a point and not a comma",
               option, place, weight);
}

const Presets *step_presets(const Step *step)
{
    Plan *plan = step->plan;
    if (!plan->presets)
        presets_load(plan->presets = xcalloc(1, sizeof(Presets)));
    return plan->presets;
}

const double *step_resolve_weights(Step *step, const char *option, WeightUse use, Error *error)
{
    return step_resolve_nth_weights(step, option, 0, &step->blocks, use, error);
}

const double *step_resolve_nth_weights(Step *step, const char *option, size_t index, const Blocks *blocks,
                                       WeightUse use, Error *error)
{
    double *values = arena_alloc(step->arena, (size_t)step->blocks.count, sizeof *values);
    ARRAY_GROW(step->weights, step->weights_count);
    step->weights[step->weights_count++] = (StepWeights){option, values, index};
    Lines warnings = {0};
    WeightContext context = {
        .blocks = blocks, .presets = step_presets(step), .use = use, .warnings = &warnings};
    bool ok =
        weights_parse(settings_nth_or_default(&step->settings, option, index), &context, values, error) ||
        fail_within(error, "--%s", option);
    int largest = 0;
    for (int i = 0; ok && i < step->blocks.count; i++)
        largest = fabs(values[i]) > fabs(values[largest]) ? i : largest;
    ok = ok && (option_find(step->settings.tables, option)->highest ||
                step_check_weight(step, option, step->blocks.items[largest].name, values[largest], error));
    for (size_t i = 0; i < warnings.count; i++)
        lines_add(&step->warnings, "--%s: %s", option, warnings.items[i]);
    lines_free(&warnings);
    return ok ? values : NULL;
}

Label step_weights_name(const StepWeights *weights)
{
    Label name = {""};
    append(name.text, sizeof name.text, "%s%.0zu", weights->option, weights->index ? weights->index + 1 : 0);
    return name;
}

void step_add_detail(Step *step, const char *key, cJSON *item)
{
    if (!step->details)
        step->details = cJSON_CreateObject();
    cJSON_AddItemToObject(step->details, key, item);
}

size_t step_count(const Step *step, TensorAction action)
{
    size_t count = 0;
    for (Part part = 0; part < PART_COUNT; part++)
        count += step->actions[action][part];
    return count;
}

void step_free(Step *step)
{
    analysis_free(step->analysis);
    analysis_free(step->report);
    for (size_t i = 0; i < step->result_count; i++)
        model_node_free(step->results[i]);
    free(step->results);
    free(step->inputs);
    free(step->weights);
    settings_free(&step->settings);
    lines_free(&step->pruned);
    lines_free(&step->warnings);
    lines_free(&step->notes);
    cJSON_Delete(step->details);
    arena_free(&step->memory);
    free(step);
}
