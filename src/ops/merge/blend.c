/* Makes the node that merges or mixes one tensor. */
#include "ops/merge/builder.h"

#include <assert.h>

static const Node *refuse_size(const ModelTensor *entry, const Choice *method, Error *error)
{
    error_set(error, ERROR_FAILED, "%.200s is over %s's limit of 2^31 values", entry->key, method->name);
    return NULL;
}

static const Node *merge_values(MergeBuilder *builder, const ModelTensor *const *entries,
                                const Node *const *values, int block, Error *error)
{
    Graph *graph = builder->step->graph;
    const MergeSettings *merge = &builder->merge;
    assert(values[0]); /* a merge needs all its inputs */
    MethodArgs args = merge_method_args(merge, entries[0], block, values[0]->count);
    const Node *node = method_node(graph, merge->method, &args, values);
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
    if (!mix)
        return merge_values(builder, entries, values, block, error);
    if (mix->method->uses_density && values[first]->count > INT32_MAX)
        return refuse_size(entries[first], &mix->method->choice, error);
    return mix_node(builder->step->graph, mix, block, values);
}

/* In each row the channels that all inputs have are blended, and the rest come from the wide input. */
static const Node *blend_shared_channels(MergeBuilder *builder, const ModelTensor *const *entries, int first,
                                         const Tensor *widest, int block, Error *error)
{
    Graph *graph = builder->step->graph;
    uint64_t rows = widest->shape[0], kernel = widest->shape[2] * widest->shape[3];
    uint64_t shared = PLAIN_CHANNELS * kernel, width = widest->shape[1] * kernel;
    const Node *values[MAX_MERGE_INPUTS] = {0};
    for (int i = first; i < builder->count; i++)
        if (entries[i])
            values[i] = node_window(graph, entries[i]->tensor->value,
                                    (Window){.run = shared, .stride = entries[i]->tensor->shape[1] * kernel},
                                    rows * shared);
    const Node *merged = blend_values(builder, entries, first, values, block, error);
    const Node *rest =
        node_window(graph, widest->value, (Window){shared, width - shared, width}, rows * (width - shared));
    return merged ? node_join_columns(graph, merged, rest, rows) : NULL;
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
    Dtype dtype =
        output_dtype(&builder->step->settings, model_kept_dtype(builder->models[first], own->tensor));
    rules_count(&builder->merge.rules, block, LIST(own->key), &builder->rule_uses);
    const Node *value = alike ? blend_values(builder, entries, first, values, block, error)
                              : blend_shared_channels(builder, entries, first, widest, block, error);
    return value && model_node_add(*builder->step->results, own->key, widest, dtype, value, error);
}
