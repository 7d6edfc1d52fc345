/* Makes the node that merges or mixes one tensor. */
#include "graph/splice.h"
#include "model/rows.h"
#include "ops/merge/builder.h"

#include <assert.h>

static const Node *refuse_size(const ModelTensor *entry, const Choice *method, Error *error)
{
    error_set(error, ERROR_FAILED, "%.200s is over %s's limit of 2^31 values", entry->key, method->name);
    return NULL;
}

static const Node *merge_values(MergeBuilder *builder, const ModelTensor *const *entries,
                                const Node *const *values, const MethodArgs *args, Error *error)
{
    Graph *graph = builder->step->graph;
    const MergeSettings *merge = &builder->merge;
    assert(values[0]); /* a merge needs all its inputs */
    const Node *node = method_node(graph, merge->method, args, values);
    if (node->type == merge->method->node_type && node->type->access == ACCESS_WHOLE &&
        node->count > INT32_MAX)
        return refuse_size(entries[0], &merge->method->choice, error);
    if (merge->clip)
        node = node_clip(graph, node, values[0], values[1]);
    bool copied = false;
    for (int i = 0; i < builder->count; i++)
        copied |= node == values[i];
    for (int i = 0; i < builder->count; i++)
        if (!copied || node == values[i])
            builder_note_reading(builder, i, entries[i]);
    return node;
}

static const Node *blend_values(MergeBuilder *builder, const ModelTensor *const *entries, int first,
                                const Node *const *values, int block, Error *error)
{
    const MixSettings *mix = builder->mix;
    assert(values[first]);
    if (!mix) {
        MethodArgs args = merge_method_args(&builder->merge, entries[0], block, values[first]->count);
        return merge_values(builder, entries, values, &args, error);
    }
    if (mix->method->uses_density && values[first]->count > INT32_MAX)
        return refuse_size(entries[first], &mix->method->choice, error);
    return mix_node(builder->step->graph, mix, block, values);
}

/* In each row the channels that all inputs have are blended, and the rest come from the wide input. */
static const Node *blend_shared_channels(MergeBuilder *builder, const ModelTensor *const *entries, int first,
                                         const Tensor *widest, int block, Error *error)
{
    Graph *graph = builder->step->graph;
    uint64_t rows = widest->shape[0], width = widest->elements / rows, shared = width;
    for (int i = first; i < builder->count; i++)
        shared = entries[i] ? MIN(shared, entries[i]->tensor->elements / rows) : shared;
    const Node *values[MAX_MERGE_INPUTS] = {0};
    for (int i = first; i < builder->count; i++)
        if (entries[i])
            values[i] = node_window(graph, entries[i]->tensor->value,
                                    (Window){.run = shared, .stride = entries[i]->tensor->elements / rows},
                                    rows * shared);
    const Node *merged = blend_values(builder, entries, first, values, block, error);
    const Node *rest =
        node_window(graph, widest->value, (Window){shared, width - shared, width}, rows * (width - shared));
    return merged ? node_join_columns(graph, merged, rest, rows) : NULL;
}

static ModelTensor part_of(const ModelTensor *entry, const Piece *piece)
{
    return (ModelTensor){entry->key, entry->tensor, entry->part, piece->name};
}

/* Counts the rules' uses. Returns A's pieces of the tensor if the rules treat them differently, else NULL. */
static const Piece *find_ruled_parts(MergeBuilder *builder, const ModelTensor *entry, int block,
                                     size_t *count)
{
    const MergeSettings *merge = &builder->merge;
    if (!merge->rules.count)
        return NULL;
    const Piece *pieces = spelling_pieces(&builder->models[0]->spelling, entry->key, count);
    int common = rules_find(&merge->rules, block, merge_ruled_names(merge, entry).items);
    bool differ = false;
    for (size_t i = 0; i < MAX(*count, 1); i++) {
        ModelTensor part = *count > 1 ? part_of(entry, &pieces[i]) : *entry;
        RuledNames names = merge_ruled_names(merge, &part);
        rules_count(&merge->rules, block, names.items, &builder->rule_uses);
        differ |= rules_find(&merge->rules, block, names.items) != common;
    }
    return differ ? pieces : NULL;
}

static const Node *merge_parts(MergeBuilder *builder, const ModelTensor *const *entries,
                               const Node *const *values, int block, const Piece *pieces, size_t count,
                               Error *error)
{
    Graph *graph = builder->step->graph;
    SpliceRun *runs = arena_alloc(&graph->arena, count, sizeof *runs);
    for (size_t k = 0; k < count; k++) {
        const Node *shares[MAX_MERGE_INPUTS] = {0};
        Tensor rows = {0};
        for (int i = 0; i < builder->count; i++) {
            Tensor whole = *entries[0]->tensor;
            whole.value = values[i];
            rows = rows_shared(&whole, pieces[k].arrangement.of_native, graph);
            shares[i] = rows.value;
        }
        ModelTensor part = part_of(entries[0], &pieces[k]);
        part.tensor = &rows;
        MethodArgs args = merge_method_args(&builder->merge, &part, block, rows.elements);
        args.key += k;
        runs[k] = (SpliceRun){merge_values(builder, entries, shares, &args, error), 0, rows.elements};
        if (!runs[k].source)
            return NULL;
    }
    return node_spliced(graph, runs, count);
}

bool builder_add_blend(MergeBuilder *builder, const ModelTensor *const *entries, int first, int block,
                       Error *error)
{
    const ModelTensor *own = entries[first];
    const Tensor *widest = own->tensor;
    const Node *values[MAX_MERGE_INPUTS] = {0};
    bool alike = true;
    for (int i = first; i < builder->count; i++) {
        if (!entries[i])
            continue;
        values[i] = builder_value(builder, i, entries[i]);
        alike &= entries[i]->tensor->elements == own->tensor->elements;
        widest = entries[i]->tensor->elements > widest->elements ? entries[i]->tensor : widest;
    }
    Dtype dtype = copy_dtype(builder->step, own->key, widest, own->tensor->dtype);
    size_t count;
    const Piece *parts = find_ruled_parts(builder, own, block, &count);
    const Node *value = !alike  ? blend_shared_channels(builder, entries, first, widest, block, error)
                        : parts ? merge_parts(builder, entries, values, block, parts, count, error)
                                : blend_values(builder, entries, first, values, block, error);
    return value && model_node_add(*builder->step->results, own->key, widest, dtype, value, error);
}
