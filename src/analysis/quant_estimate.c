/* Evaluates a few whole rows of each matrix, and encodes them as the write would. */
#include "analysis/quant_estimate.h"

#include "base/memory.h"
#include "graph/encode.h"
#include "graph/leaves.h"
#include "graph/splice.h"
#include "model/schemes.h"
#include "ops/plan.h"
#include "ops/quantise/quantise.h"

#include <math.h>
#include <stdlib.h>

enum {
    SAMPLE_VALUES = 8192,
    LEAST_ROWS = 2,
    MOST_ROWS = 8,
    LONGEST_ROW = 1 << 16 /* of a longer one only the start is taken */
};

/* A row's scale depends on its largest value, so a part of one would promise too little error. */
static bool estimate_error(Sampler *sampler, const Node *value, Packing packing, QuantCost *cost,
                           Error *error)
{
    size_t length = MIN(packing.columns, (uint64_t)LONGEST_ROW);
    SampleShape shape = {MIN(packing.rows, CLAMP(SAMPLE_VALUES / length, LEAST_ROWS, MOST_ROWS)), length,
                         true};
    size_t count = shape.runs * length;
    double scale = (double)(packing.rows * packing.columns) / (double)count;
    Graph graph = {0};
    float *sample = arena_alloc(&graph.arena, count, sizeof *sample);
    Program program = program_compile(&value, 1, &graph.arena);
    bool ok = sampler_run(sampler, &program, shape, sample, error);
    ChangeStats stats = {0};
    packing.rows = shape.runs;
    packing.columns = length;
    packing.scale_run = packing.scale_run > length ? count : packing.scale_run;
    if (ok && packing.encoding->kind != ENCODING_NF4 && count % packing.scale_run == 0) {
        ok = encoding_estimate(node_of_memory(&graph, sample, DTYPE_F32, count), &packing, count, &stats,
                               error);
    } else if (ok) {
        for (size_t i = 0; i < count; i++)
            stats.encoded += (double)sample[i] * sample[i];
        stats.encoding_error = stats.encoded * pow(packing.encoding->typical_error, 2);
    }
    if (isfinite(stats.encoded + stats.encoding_error)) {
        cost->squares += stats.encoded * scale;
        cost->errors += stats.encoding_error * scale;
    }
    graph_free(&graph);
    return ok;
}

/* `tensor` is the entry, or a part of it, as it is stored. */
static bool estimate_tensor(const QuantQuestion *question, const Quantisation *quant,
                            const ModelTensor *entry, Tensor tensor, Graph *graph, QuantCost *cost,
                            Error *error)
{
    tensor.value = splice_before_changes(graph, tensor.value);
    const Tensor *twin = quantisation_twin(quant, entry->key, &tensor, &graph->arena);
    Packing packing;
    if (!quantisation_packing(quant, entry->key, &tensor, twin, &packing)) {
        tensor.dtype = output_dtype(question->settings, tensor.dtype);
        tensor.dtype = quantisation_dtype(quant, entry->key, &tensor);
        tensor_measure(&tensor);
        cost->bytes += tensor.bytes;
        return true;
    }
    const Packing *reused = quantisation_reusable(quant, &tensor, twin, &packing);
    for (PackedPart part = 0; reused && part < PACKED_PART_COUNT; part++)
        cost->bytes += reused->parts[part] ? reused->parts[part]->bytes : 0;
    cost->bytes += reused ? 0 : packing_bytes(&packing);
    cost->copied += reused != NULL;
    cost->encoded += !reused;
    cost->values += tensor.elements;
    cost->copied_values += reused ? tensor.elements : 0;
    cost->widened += quant->encoding && packing.encoding != quant->encoding;
    return reused || estimate_error(question->sampler, entry->tensor->value, packing, cost, error);
}

bool quant_estimate(const QuantQuestion *question, QuantCost blocks[MAX_BLOCKS], QuantCost *total,
                    const Progress *progress, Error *error)
{
    const Model *result = plan_result(question->step, error);
    if (!result)
        return false;
    Quantisation quant = quantisation_of(question->step, question->choice, FORMAT_NONE);
    Graph graph = {0};
    Blocks own;
    int *assigned = arena_alloc(&graph.arena, result->count, sizeof *assigned), places[MAX_BLOCKS];
    model_blocks_in(result, question->blocks->family, question->blocks->scheme, &own, assigned);
    for (int i = 0; i < own.count; i++)
        places[i] = blocks_find(question->blocks, own.items[i].name);
    for (int i = 0; i < question->blocks->count; i++)
        blocks[i] = !question->wanted || question->wanted[i] ? (QuantCost){0} : blocks[i];
    *total = (QuantCost){0};
    size_t count;
    const Tensor *stored = model_node_stored_tensors(*question->step->results, false, &graph, &count,
                                                     (Allowed){ALLOW_ALL, NULL}, error);
    bool ok = stored != NULL;
    for (size_t k = 0; ok && k < count; k++) {
        size_t i = stored[k].order;
        int block = assigned[i] == NO_BLOCK ? NO_BLOCK : places[assigned[i]];
        if (block != NO_BLOCK && question->wanted && !question->wanted[block])
            continue;
        QuantCost cost = {0};
        ok = progress_check(progress, error) &&
             estimate_tensor(question, &quant, &result->entries[i], stored[k], &graph, &cost, error);
        quant_cost_add(total, &cost);
        if (block != NO_BLOCK)
            quant_cost_add(&blocks[block], &cost);
    }
    graph_free(&graph);
    return ok;
}

void quant_cost_add(QuantCost *sum, const QuantCost *more)
{
    sum->bytes += more->bytes;
    sum->encoded += more->encoded;
    sum->copied += more->copied;
    sum->values += more->values;
    sum->copied_values += more->copied_values;
    sum->widened += more->widened;
    sum->squares += more->squares;
    sum->errors += more->errors;
}

double quant_cost_error(const QuantCost *cost)
{
    return cost->squares > 0
               ? sqrt(cost->errors / cost->squares * (1 - (double)cost->copied_values / (double)cost->values))
               : 0;
}

Label quant_cost_label(const QuantCost *cost)
{
    Label label = {""};
    double percent = 100 * quant_cost_error(cost);
    if (cost->encoded)
        append(label.text, sizeof label.text, "%.*f%%", percent < 9.995 ? 2 : 1, percent);
    else if (cost->copied)
        append(label.text, sizeof label.text, "kept");
    return label;
}
