/* Matches the tensors of several models, and measures their distances. */
#include "analysis/comparison.h"

#include "analysis/internal.h"
#include "graph/leaves.h"
#include "ops/merge/inputs.h"
#include "recipe/chain.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

bool comparison_match(const Model *const *models, int count, const ModelTensor *entry, int block,
                      Graph *graph, MatchedTensor *matched, Error *error)
{
    *matched = (MatchedTensor){0};
    if (block == NO_BLOCK || name_is_position_ids(entry->key))
        return true;
    const ModelTensor *entries[MAX_COMPARED];
    uint64_t least = entry->tensor->elements;
    int lacking = 0;
    for (int k = count - 1; k >= 0; k--) {
        entries[k] = k ? model_find_twin(models[k], entry->key) : entry;
        if (!entries[k])
            lacking = k;
        else if (!dtype_is_computable(entries[k]->tensor->dtype))
            return true;
        else
            least = MIN(least, entries[k]->tensor->elements);
    }
    if ((matched->lacking = lacking))
        return true;
    if (!merge_check_shapes(models, entries, count, error))
        return false;
    for (int k = 0; k < count; k++) {
        const Tensor *tensor = entries[k]->tensor;
        matched->nodes[k] = tensor->elements == least
                                ? tensor->value
                                : node_window(graph, tensor->value,
                                              (Window){.run = least / tensor->shape[0],
                                                       .stride = tensor->elements / tensor->shape[0]},
                                              least);
    }
    return true;
}

static bool match_tensors(ModelComparison *comparison, const int *blocks, Error *error)
{
    const Model *first = comparison->models[0];
    size_t one_sided = 0;
    for (size_t i = 0; i < first->count; i++) {
        MatchedTensor matched;
        if (!comparison_match(comparison->models, comparison->inputs, &first->entries[i], blocks[i],
                              &comparison->plan.graph, &matched, error))
            return false;
        one_sided += matched.lacking > 0;
        if (!matched.nodes[0])
            continue;
        Reading *reading = &comparison->readings[comparison->count];
        memcpy(reading->nodes, matched.nodes, sizeof reading->nodes);
        reading->count = matched.nodes[0]->count;
        comparison->tensors[comparison->count++] = (ComparedTensor){&first->entries[i], blocks[i]};
    }
    if (one_sided)
        lines_add(&comparison->plan.warnings, "%zu tensor%s of %s that another model lacks %s not compared",
                  one_sided, PLURAL(one_sided), first->file.path, one_sided == 1 ? "is" : "are");
    return comparison->count || fail(error, "the models share no weights that can be compared");
}

static bool prepare(ModelComparison *comparison, Error *error)
{
    const Model *const *models = comparison->models;
    Arena *arena = &comparison->plan.graph.arena;
    size_t capacity = models[0]->count;
    int *blocks = arena_alloc(arena, capacity, sizeof *blocks);
    comparison->tensors = arena_alloc(arena, capacity, sizeof(ComparedTensor));
    comparison->readings = arena_alloc(arena, capacity, sizeof(Reading));
    Family family;
    if (!model_shared_family(models, (size_t)comparison->inputs, &family, error))
        return false;
    model_blocks(models[0], family, &comparison->blocks, blocks);
    if (!match_tensors(comparison, blocks, error))
        return false;
    comparison->exact = comparison->cached =
        cache_load(models, comparison->inputs, comparison->readings, comparison->count);
    return true;
}

bool comparison_open(ModelComparison *comparison, char *const *paths, int inputs, Error *error)
{
    assert(inputs >= 2 && inputs <= MAX_COMPARED);
    *comparison = (ModelComparison){.inputs = inputs, .plan.allowed = ALLOW_ALL};
    for (int k = 0; k < inputs; k++) {
        const Model *model = comparison->models[k] = recipe_open_model(&comparison->plan, paths[k], error);
        if (!model || !merge_check_input(model, error))
            return false;
    }
    return prepare(comparison, error);
}

bool comparison_init(ModelComparison *comparison, const Model *const *models, int inputs, Error *error)
{
    assert(inputs >= 2 && inputs <= MAX_COMPARED);
    *comparison = (ModelComparison){.inputs = inputs};
    for (int k = 0; k < inputs; k++)
        comparison->models[k] = models[k];
    return prepare(comparison, error);
}

void comparison_close(ModelComparison *comparison)
{
    plan_free(&comparison->plan);
}

bool comparison_read(const Model *const *models, int inputs, Reading *readings, size_t count,
                     const Device *device, unsigned threads, Progress *progress, Error *error)
{
    bool settled = cache_settle(models, inputs);
    if (!pass_read(readings, count, inputs, device, threads, progress, error))
        return false;
    for (int k = 0; k < inputs; k++)
        if (!models[k]->file.compute && !tensor_file_check_unchanged(&models[k]->file, error))
            return false;
    if (settled)
        cache_store(models, inputs, readings, count);
    return true;
}

bool comparison_measure(ModelComparison *comparison, const Device *device, unsigned threads,
                        Progress *progress, Error *error)
{
    if (comparison->exact)
        return true;
    Plan *plan = &comparison->plan;
    RunContext context = {.device = device, .threads = threads, .progress = progress};
    if (!plan_analyse(plan, &context, NULL, NULL, error) ||
        !comparison_read(comparison->models, comparison->inputs, comparison->readings, comparison->count,
                         device, threads, progress, error))
        return false;
    for (size_t i = 0; i < plan->file_count; i++)
        if (!tensor_file_check_unchanged(&plan->files[i]->model.file, error))
            return false;
    comparison->exact = true;
    return true;
}

const Distances *comparison_sums(const ModelComparison *comparison, size_t index)
{
    assert(comparison->readings[index].done);
    return &comparison->readings[index].sums.distances;
}

static int compare_with_key(const void *key, const void *compared)
{
    return strcmp(key, ((const ComparedTensor *)compared)->entry->key);
}

const Reading *comparison_find(const ModelComparison *comparison, const char *key)
{
    const ComparedTensor *found =
        bsearch(key, comparison->tensors, comparison->count, sizeof *found, compare_with_key);
    const ModelTensor *twin = found ? NULL : model_find_twin(comparison->models[0], key);
    if (twin)
        found = bsearch(twin->key, comparison->tensors, comparison->count, sizeof *found, compare_with_key);
    return found ? &comparison->readings[found - comparison->tensors] : NULL;
}
