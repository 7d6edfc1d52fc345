#include "ops/survey/survey.h"

#include "compute/cpu.h"
#include "ops/merge/inputs.h"
#include "ops/survey/cache.h"

#include <stdlib.h>
#include <string.h>

enum {
    RUN_LENGTH = 256,
    MAX_RUNS = 8,
    ELEMENTS_PER_RUN = 1 << 17,
    MAX_SAMPLE = 2 << 20 /* values of each model */
};

static void list_models(const Survey *survey, const Model *models[MAX_COMPARED])
{
    for (int k = 0; k < survey->inputs; k++)
        models[k] = &survey->models[k];
}

/* Of first convolutions with different channels, those that all have. */
static void add_tensor(Survey *survey, const Entry *const *entries, int block)
{
    const Tensor *narrowest = entries[0]->tensor;
    for (int k = 1; k < survey->inputs; k++)
        narrowest = entries[k]->tensor->elements < narrowest->elements ? entries[k]->tensor : narrowest;
    Reading *reading = &survey->readings[survey->count];
    reading->count = narrowest->elements;
    for (int k = 0; k < survey->inputs; k++) {
        const Tensor *tensor = entries[k]->tensor;
        Window window = {0};
        if (tensor->elements != narrowest->elements)
            window = (Window){.run = narrowest->elements / tensor->shape[0],
                              .stride = tensor->elements / tensor->shape[0]};
        reading->sources[k] = source_from_file(&survey->models[k].file, tensor, window);
    }
    survey->tensors[survey->count++] = (Shared){.entry = entries[0], .block = block};
}

static bool match_tensors(Survey *survey, const Model *const *models, const int *blocks, Error *error)
{
    const Model *first = models[0];
    size_t one_sided = 0;
    for (size_t i = 0; i < first->count; i++) {
        const Entry *entries[MAX_COMPARED];
        bool everywhere = true, computed = true;
        for (int k = 0; k < survey->inputs; k++) {
            entries[k] = model_find(models[k], first->entries[i].key);
            everywhere &= entries[k] != NULL;
            computed &= !entries[k] || dtype_is_computed(entries[k]->tensor->dtype);
        }
        if (blocks[i] == NO_BLOCK || !computed || name_is_position_ids(first->entries[i].key))
            continue;
        one_sided += !everywhere;
        if (everywhere && !merge_check_shapes(models, entries, survey->inputs, error))
            return false;
        if (everywhere)
            add_tensor(survey, entries, blocks[i]);
    }
    survey->partial = one_sided > 0;
    if (one_sided)
        lines_add(&survey->warnings, "%zu tensor%s of %s that another model lacks %s not compared", one_sided,
                  PLURAL(one_sided), first->file.path, one_sided == 1 ? "is" : "are");
    return survey->count || fail(error, "the models share no weights that can be compared");
}

bool survey_open(Survey *survey, char *const *paths, int inputs, Error *error)
{
    *survey = (Survey){0};
    for (; survey->inputs < inputs; survey->inputs++)
        if (!model_open(&survey->models[survey->inputs], paths[survey->inputs], error))
            return false;
    const Model *models[MAX_COMPARED] = {survey->models};
    list_models(survey, models);
    for (int k = 0; k < inputs; k++) {
        if (!merge_check_input(models[k], error))
            return false;
        lines_extend(&survey->warnings, &models[k]->file.warnings);
    }
    size_t room = models[0]->count;
    int *blocks = arena_alloc(&survey->arena, room, sizeof *blocks);
    survey->tensors = arena_alloc(&survey->arena, room, sizeof(Shared));
    survey->readings = arena_alloc(&survey->arena, room, sizeof(Reading));
    if (!blocks || !survey->tensors || !survey->readings)
        return fail_memory(error);
    Family family;
    if (!model_shared_family(models, (size_t)inputs, &family, error) ||
        !model_blocks(models[0], family, &survey->blocks, blocks, error) ||
        !match_tensors(survey, models, blocks, error))
        return false;
    survey->exact = survey->cached = cache_load(models, inputs, survey->readings, survey->count);
    return true;
}

void survey_close(Survey *survey)
{
    for (int k = 0; k < survey->inputs; k++)
        model_close(&survey->models[k]);
    lines_free(&survey->warnings);
    arena_free(&survey->arena);
    survey->inputs = 0;
}

static bool sample_tensor(Survey *survey, size_t index, Error *error)
{
    Shared *shared = &survey->tensors[index];
    const Reading *reading = &survey->readings[index];
    size_t allowance = GREATER(MAX_SAMPLE / survey->count, 8);
    size_t length = LESSER(reading->count, LESSER(RUN_LENGTH, allowance));
    size_t runs = CLAMP(LESSER(reading->count / ELEMENTS_PER_RUN, allowance / RUN_LENGTH), 1, MAX_RUNS);
    shared->sample_count = runs * length;
    if (!(shared->sample =
              arena_alloc(&survey->arena, shared->sample_count * (size_t)survey->inputs, sizeof(float))))
        return fail_memory(error);
    Reduce step = {.count = shared->sample_count, .inputs = survey->inputs};
    for (int k = 0; k < survey->inputs; k++) {
        step.in[k] = (View){shared->sample + (size_t)k * step.count, DTYPE_F32};
        if (!pass_sample(&reading->sources[k], reading->count, runs, length, step.in[k].data, error))
            return false;
    }
    Distances *estimate = &shared->estimate;
    cpu_fastest_kernels()->compare(&step, 0, estimate);
    double scale = step.count ? (double)reading->count / (double)step.count : 0;
    for (int k = 0; k < MAX_COMPARED; k++)
        estimate->squares[k] *= scale;
    for (int pair = 0; pair < MAX_PAIRS; pair++)
        estimate->between[pair] *= scale;
    return true;
}

bool survey_sample(Survey *survey, const Progress *progress, Error *error)
{
    for (size_t i = 0; i < survey->count; i++)
        if (!progress_check(progress, error) || !sample_tensor(survey, i, error))
            return false;
    survey->sampled = true;
    return true;
}

bool survey_read(const Model *const *models, int inputs, Reading *readings, size_t count,
                 const Device *device, unsigned threads, Progress *progress, Error *error)
{
    bool settled = cache_settle(models, inputs);
    if (!pass_read(readings, count, inputs, device, threads, progress, error))
        return false;
    for (int k = 0; k < inputs; k++)
        if (!tensor_file_check_unchanged(&models[k]->file, error))
            return false;
    if (settled)
        cache_store(models, inputs, readings, count);
    return true;
}

bool survey_measure(Survey *survey, const Device *device, unsigned threads, Progress *progress, Error *error)
{
    const Model *models[MAX_COMPARED] = {survey->models};
    list_models(survey, models);
    survey->exact = survey->exact || survey_read(models, survey->inputs, survey->readings, survey->count,
                                                 device, threads, progress, error);
    return survey->exact;
}

const Distances *survey_sums(const Survey *survey, size_t index)
{
    if (survey->readings[index].done)
        return &survey->readings[index].sums.distances;
    return survey->sampled ? &survey->tensors[index].estimate : NULL;
}

static int compare_with_key(const void *key, const void *shared)
{
    return strcmp(key, ((const Shared *)shared)->entry->key);
}

ptrdiff_t survey_find(const Survey *survey, const char *key)
{
    const Shared *found = bsearch(key, survey->tensors, survey->count, sizeof *found, compare_with_key);
    return found ? found - survey->tensors : -1;
}
