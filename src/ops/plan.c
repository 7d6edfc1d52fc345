#include "ops/plan.h"

#include "base/array.h"
#include "base/file.h"
#include "base/path.h"
#include "model/weights.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    MAX_CONFIG_BYTES = 4 << 20,
    SUSPICIOUS_WEIGHT = 5
};

static Model *open_own(Plan *plan, const char *path, const char *option, Error *error)
{
    Model *model = arena_alloc(&plan->stream.arena, 1, sizeof *model);
    if (!model || !ARRAY_GROW(plan->inputs, plan->input_count)) {
        error_set_memory(error);
        return NULL;
    }
    if (!model_open(model, path, error))
        return NULL;
    plan->inputs[plan->input_count++] = (Input){model, option};
    lines_extend(&plan->warnings, &model->file.warnings);
    return model;
}

const Model *plan_open_input(Plan *plan, const char *path, const char *option, Error *error)
{
    Plan *lender = plan->lender;
    if (!lender)
        return open_own(plan, path, option, error);
    size_t index = plan->input_count;
    while (index < lender->input_count && strcmp(lender->inputs[index].model->file.path, path) != 0)
        index++;
    Model *model =
        index < lender->input_count ? lender->inputs[index].model : open_own(lender, path, option, error);
    if (!model || !(ARRAY_GROW(plan->inputs, plan->input_count) || fail_memory(error)))
        return NULL;
    plan->inputs[plan->input_count++] = (Input){model, option};
    return model;
}

const double *plan_resolve_weights(Plan *plan, const Settings *settings, const char *option, WeightUse use,
                                   Error *error)
{
    return plan_resolve_nth_weights(plan, settings, option, 0, &plan->blocks, use, error);
}

const double *plan_resolve_nth_weights(Plan *plan, const Settings *settings, const char *option, size_t index,
                                       const Blocks *blocks, WeightUse use, Error *error)
{
    double *values = arena_alloc(&plan->stream.arena, (size_t)plan->blocks.count, sizeof *values);
    Presets presets;
    if (!(values && ARRAY_GROW(plan->weights, plan->weights_count) ? presets_load(&presets, error)
                                                                   : fail_memory(error)))
        return NULL;
    plan->weights[plan->weights_count++] = (PlanWeights){option, values, index};
    Lines warnings = {0};
    WeightContext context = {.blocks = blocks, .presets = &presets, .use = use, .warnings = &warnings};
    bool ok = weights_parse(settings_nth_or_fallback(settings, option, index), &context, values, error) ||
              fail_within(error, "--%s", option);
    for (int i = 0; ok && i < plan->blocks.count; i++) {
        if (fabs(values[i]) >= SUSPICIOUS_WEIGHT) {
            lines_add(&warnings, "%s is %g, far outside 0 to 1; is it a percentage, or a decimal comma?",
                      plan->blocks.items[i].name, values[i]);
            break;
        }
    }
    for (size_t i = 0; i < warnings.count; i++)
        lines_add(&plan->warnings, "--%s: %s", option, warnings.items[i]);
    lines_free(&warnings);
    presets_free(&presets);
    return ok ? values : NULL;
}

Label plan_weights_name(const PlanWeights *weights)
{
    Label name = {""};
    append(name.text, sizeof name.text, "%s%.0zu", weights->option, weights->index ? weights->index + 1 : 0);
    return name;
}

bool plan_add_detail(Plan *plan, const char *key, cJSON *item, Error *error)
{
    if (!plan->details)
        plan->details = cJSON_CreateObject();
    return json_put(plan->details, key, item) || fail_memory(error);
}

static bool already_there(const Companion *config)
{
    Error ignored;
    size_t size;
    char *data = file_read_all(config->path, config->size, &size, &ignored);
    bool same = data && size == config->size && memcmp(data, config->data, size) == 0;
    free(data);
    return same;
}

void plan_add_companion(Plan *plan, Companion companion)
{
    if (companion.path && companion.data && !already_there(&companion) &&
        ARRAY_GROW(plan->companions, plan->companion_count)) {
        plan->companions[plan->companion_count++] = companion;
        if (path_exists(companion.path))
            lines_add(&plan->warnings, "%s held another config, which the input's replaces", companion.path);
    } else {
        free(companion.path);
        free(companion.data);
    }
}

bool plan_copy_config(Plan *plan, const Model *model, Error *error)
{
    Companion config = {.path = path_with_extension(plan->stream.sinks[0].path, ".yaml")};
    char *source = path_with_extension(model->file.path, ".yaml");
    bool ok = (source && config.path) || fail_memory(error);
    if (ok && access(source, F_OK) == 0)
        ok = (config.data = file_read_all(source, MAX_CONFIG_BYTES, &config.size, error)) != NULL;
    else if (ok && path_exists(source))
        lines_add(&plan->warnings, "%s is a broken link, so no config is copied", source);
    else if (ok && path_exists(config.path))
        lines_add(&plan->warnings, "%s did not come from %s, but web UIs will apply it to the output",
                  config.path, path_name(model->file.path));
    free(source);
    plan_add_companion(plan, config);
    return ok;
}

Analysis *plan_analysis_at(const Plan *plan, size_t index)
{
    return index ? plan->stream.sinks[index - 1].analysis : plan->analysis;
}

bool plan_reads(const Plan *plan, const char *path)
{
    for (size_t i = 0; i < plan->input_count; i++)
        if (path_is_same_file(path, plan->inputs[i].model->file.path))
            return true;
    return false;
}

size_t plan_count(const Plan *plan, Fate fate)
{
    size_t count = 0;
    for (Part part = 0; part < PART_COUNT; part++)
        count += plan->fates[fate][part];
    return count;
}

void plan_free(Plan *plan)
{
    for (size_t i = 0; !plan->lender && i < plan->input_count; i++)
        model_close(plan->inputs[i].model);
    free(plan->inputs);
    free(plan->weights);
    lines_free(&plan->pruned);
    lines_free(&plan->notes);
    cJSON_Delete(plan->details);
    analysis_free(plan->analysis);
    for (size_t i = 0; i < plan->stream.sink_count; i++)
        analysis_free(plan->stream.sinks[i].analysis);
    lines_free(&plan->warnings);
    for (size_t i = 0; i < plan->companion_count; i++) {
        free(plan->companions[i].path);
        free(plan->companions[i].data);
    }
    free(plan->companions);
    stream_free(&plan->stream);
    *plan = (Plan){0};
}
