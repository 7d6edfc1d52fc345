/* Where a tensor's graph is linear in models whose distances are known, its figures follow exactly from
 * those. Any other graph is evaluated on a sample, and the known distances correct the sample's. */
#include "analysis/merge_estimate.h"

#include "base/memory.h"
#include "compute/reduce.h"
#include "graph/linear.h"
#include "graph/rounding.h"
#include "model/schemes.h"
#include "ops/merge/methods.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#define ROUNDING_OF_WEIGHTS 1e-12

enum {
    LARGEST_WHOLE_SAMPLE = 1 << 16
};

/* Like Distances, for more models. What is not known is NaN. */
typedef struct {
    double squares[MAX_MEASURED], between[PAIR(0, MAX_MEASURED)];
} PairSums;

/* What an instruction is to the linear algebra. */
typedef enum {
    TERM_COMPARED, /* a tensor whose distances are measured */
    TERM_SUM,      /* of its inputs, by weights */
    TERM_UNCHANGED,
    TERM_ADJUSTED, /* its first input, and an unknown rest: a clip, a bake or a mask */
    TERM_OPAQUE,
} TermKind;

typedef struct {
    TermKind kind;
    bool rounded; /* after that, to fewer digits than F32 has */
    int compared;
    const double *weights;
    double shares[MAX_COMPARED]; /* of it in each of the values that are being expanded */
} Term;

/* One tensor's graph. */
typedef struct {
    const Reading *readings[MAX_COMPARISONS]; /* in each comparison; may be NULL */
    const Node *compared[MAX_MEASURED];
    int compared_count;
    PairSums exact, sampled;
    uint64_t skipped;
    Graph graph;
    Program program;
    Term *terms; /* one for each instruction */
} TensorGraph;

/* NaN only if a sum that it needs is. */
static double squares_of_sum(const double *squares, const double *between, const double *weights, int count)
{
    double sum = 0, total = 0, weighted = 0;
    for (int k = 0; k < count; k++) {
        if (weights[k] == 0)
            continue;
        total += weights[k];
        weighted += weights[k] * squares[k];
        for (int j = 0; j < k; j++)
            sum -= weights[j] == 0 ? 0 : weights[j] * weights[k] * between[PAIR(j, k)];
    }
    sum += fabs(total) > ROUNDING_OF_WEIGHTS ? total * weighted : 0;
    return sum < 0 ? 0 : sum;
}

double distances_of_sum(const Distances *sums, const double *weights, int inputs)
{
    return fmax(squares_of_sum(sums->squares, sums->between, weights, inputs), 0);
}

static int find_compared(const TensorGraph *tensor, const Node *node)
{
    int index = tensor->compared_count - 1;
    while (index >= 0 && tensor->compared[index] != node)
        index--;
    return index;
}

static void forget_sums(PairSums *sums)
{
    for (size_t i = 0; i < COUNT_OF(sums->between); i++)
        sums->between[i] = sums->squares[i % MAX_MEASURED] = NAN;
}

static void take_sums(const TensorGraph *tensor, const Reading *reading, int inputs, const Distances *from,
                      PairSums *into)
{
    int places[MAX_COMPARED];
    for (int k = 0; k < inputs; k++) {
        places[k] = find_compared(tensor, reading->nodes[k]);
        if (places[k] >= 0)
            into->squares[places[k]] = from->squares[k];
        for (int j = 0; j < k && places[k] >= 0; j++)
            if (places[j] >= 0 && places[j] != places[k])
                into->between[EITHER_PAIR(places[j], places[k])] = from->between[PAIR(j, k)];
    }
}

static void find_known_sums(const EstimatedMerge *merge, const char *key, TensorGraph *tensor)
{
    assert(merge->comparison_count <= MAX_COMPARISONS);
    forget_sums(&tensor->exact);
    for (size_t i = 0; i < merge->comparison_count; i++) {
        const ModelComparison *comparison = &merge->comparisons[i];
        const Reading *reading = comparison_find(comparison, key);
        for (int k = 0; reading && k < comparison->inputs; k++)
            if (find_compared(tensor, reading->nodes[k]) < 0 && tensor->compared_count < MAX_MEASURED)
                tensor->compared[tensor->compared_count++] = reading->nodes[k];
        if (!reading || !reading->done)
            continue;
        tensor->readings[i] = reading;
        tensor->skipped = MAX(tensor->skipped, reading->sums.distances.skipped);
        take_sums(tensor, reading, comparison->inputs, &reading->sums.distances, &tensor->exact);
    }
}

static bool find_sampled_sums(const EstimatedMerge *merge, SampleShape shape, TensorGraph *tensor,
                              Error *error)
{
    forget_sums(&tensor->sampled);
    for (size_t i = 0; i < merge->comparison_count; i++) {
        const Reading *reading = tensor->readings[i];
        int inputs = merge->comparisons[i].inputs;
        if (!reading || reading->count != tensor->program.count)
            continue;
        const Distances *sums = sampler_compare_reading(merge->sampler, reading, inputs, shape, error);
        if (!sums)
            return false;
        take_sums(tensor, reading, inputs, sums, &tensor->sampled);
    }
    return true;
}

/* Writes each of some instructions' values as a sum of terms. */
static void expand(TensorGraph *tensor, const uint32_t *values, int count)
{
    Term *terms = tensor->terms;
    for (size_t i = 0; i < tensor->program.instruction_count; i++)
        memset(terms[i].shares, 0, sizeof terms[i].shares);
    uint32_t last = 0;
    for (int k = 0; k < count; k++) {
        terms[values[k]].shares[k] = 1;
        last = MAX(last, values[k]);
    }
    for (size_t i = last + 1; i-- > 0;) {
        const Instruction *instruction = &tensor->program.instructions[i];
        const Term *term = &terms[i];
        size_t inputs = term->kind == TERM_SUM ? instruction->node->input_count
                                               : term->kind == TERM_UNCHANGED || term->kind == TERM_ADJUSTED;
        for (size_t input = 0; input < inputs; input++)
            for (int k = 0; k < count; k++)
                terms[instruction->inputs[input]].shares[k] +=
                    term->shares[k] * (term->kind == TERM_SUM ? term->weights[input] : 1);
    }
}

/* The difference of two expanded values, or with j = k one of them, as a sum of the compared tensors. */
typedef struct {
    double weights[MAX_MEASURED];
    double squares; /* of that sum; NaN if it is not known, or stands for too little of the difference */
    bool exact;     /* it is all of the difference */
} LinearPart;

static LinearPart linear_part(const TensorGraph *tensor, int j, int k)
{
    LinearPart part = {.exact = true};
    bool opaque = false;
    for (const Term *term = tensor->terms; term < tensor->terms + tensor->program.instruction_count; term++) {
        double weight = term->shares[k] - (j == k ? 0 : term->shares[j]);
        if (term->kind == TERM_COMPARED)
            part.weights[term->compared] += weight;
        part.exact &= weight == 0 || !(term->kind == TERM_ADJUSTED || term->rounded);
        opaque |= weight != 0 && term->kind == TERM_OPAQUE;
    }
    part.squares = opaque ? NAN
                          : squares_of_sum(tensor->exact.squares, tensor->exact.between, part.weights,
                                           tensor->compared_count);
    part.exact &= !isnan(part.squares);
    return part;
}

static double *figure_of(Distances *sums, int j, int k)
{
    return j == k ? &sums->squares[k] : &sums->between[PAIR(j, k)];
}

/* A method such as slerp is a blend, once the distances between its inputs are known. */
static const double *weights_by_sums(TensorGraph *tensor, const Instruction *instruction)
{
    const Node *node = instruction->node;
    Distances sums = {0};
    Blend blend;
    if (!method_blend_by_sums(node, &sums, &blend))
        return NULL;
    expand(tensor, instruction->inputs, (int)node->input_count);
    for (int k = 0; k < (int)node->input_count; k++) {
        for (int j = 0; j <= k; j++) {
            LinearPart part = linear_part(tensor, j, k);
            if (!part.exact)
                return NULL;
            *figure_of(&sums, j, k) = part.squares;
        }
    }
    method_blend_by_sums(node, &sums, &blend);
    return arena_copy(&tensor->graph.arena, blend.weight, sizeof blend.weight);
}

/* A clip does nothing to a mean of its own bounds. */
static bool lies_between(const TensorGraph *tensor, const Instruction *clip)
{
    const Node *value = clip->node->inputs[0];
    const Term *term = &tensor->terms[clip->inputs[0]];
    double total = 0;
    for (size_t i = 0; term->kind == TERM_SUM && i < value->input_count; i++) {
        bool is_bound =
            value->inputs[i] == clip->node->inputs[1] || value->inputs[i] == clip->node->inputs[2];
        if (term->weights[i] < 0 || (term->weights[i] > 0 && !is_bound))
            return false;
        total += term->weights[i];
    }
    return fabs(total - 1) <= ROUNDING_OF_WEIGHTS;
}

/* A program has one instruction for a node and its rounding. */
static bool computes(const Instruction *instruction, const Node *node)
{
    return instruction->node == rounding_nearest_of(node) && instruction->dtype == node->dtype;
}

static void classify(TensorGraph *tensor)
{
    tensor->terms = arena_alloc(&tensor->graph.arena, tensor->program.instruction_count, sizeof(Term));
    for (size_t i = 0; i < tensor->program.instruction_count; i++) {
        const Instruction *instruction = &tensor->program.instructions[i];
        const Node *node = instruction->node;
        const Blend *blend = node_as_blend(node);
        Term *term = &tensor->terms[i];
        while (term->compared < tensor->compared_count &&
               !computes(instruction, tensor->compared[term->compared]))
            term->compared++;
        term->rounded = term->compared == tensor->compared_count && instruction->counted &&
                        (dtype_size(instruction->dtype) < sizeof(float) || node->quantised);
        if (term->compared < tensor->compared_count)
            term->kind = TERM_COMPARED;
        else if (node->type->read)
            term->kind = TERM_OPAQUE;
        else if ((term->weights = blend ? blend->weight : weights_by_sums(tensor, instruction)))
            term->kind = TERM_SUM;
        else if (node_is_clip(node))
            term->kind = lies_between(tensor, instruction) ? TERM_UNCHANGED : TERM_ADJUSTED;
        else if (node_is_rounding(node))
            term->kind = TERM_UNCHANGED;
        else
            term->kind = node->type->change == CHANGE_ADDS || node->type->change == CHANGE_PASSES
                             ? TERM_ADJUSTED
                             : TERM_OPAQUE;
    }
}

/* How the sample's norms, or its distances, compare with the true ones. */
static double typical_scale(const TensorGraph *tensor, bool of_norms, double plain_scale)
{
    const double *exact = of_norms ? tensor->exact.squares : tensor->exact.between;
    const double *sampled = of_norms ? tensor->sampled.squares : tensor->sampled.between;
    double known = 0, in_sample = 0;
    for (int i = 0; i < (of_norms ? tensor->compared_count : PAIR(0, tensor->compared_count)); i++) {
        known += isnan(sampled[i]) ? 0 : exact[i];
        in_sample += isnan(sampled[i]) ? 0 : sampled[i];
    }
    return in_sample > 0 ? known / in_sample : plain_scale;
}

/* The sample says how a figure compares with one that is known, which is far steadier than the figure itself.
 * That one is its linear part, if it has one. What it has beyond that part, as from a LoRA, is only scaled
 * up.
 */
static double correct(const TensorGraph *tensor, const LinearPart *part, bool is_norm, double found,
                      double plain_scale)
{
    if (isnan(part->squares))
        return found * typical_scale(tensor, is_norm, plain_scale);
    double in_sample = squares_of_sum(tensor->sampled.squares, tensor->sampled.between, part->weights,
                                      tensor->compared_count);
    return found < in_sample ? part->squares * found / in_sample
                             : part->squares + (found - in_sample) * plain_scale;
}

static bool estimate_graph(const EstimatedMerge *merge, const char *key, TensorGraph *tensor,
                           MergeEstimate *estimate, Error *error)
{
    int result = merge->inputs;
    uint32_t values[MAX_COMPARED];
    for (int k = 0; k <= result; k++)
        values[k] = tensor->program.outputs[k].instruction;
    classify(tensor);
    expand(tensor, values, result + 1);

    /* Where the models' channels differ, the graph is not linear in whole tensors; but that tensor is small.
     */
    uint64_t count = estimate->values = tensor->program.count;
    bool whole = family_is_first_layer(family_first(merge->models[0]->families), key) &&
                 count <= LARGEST_WHOLE_SAMPLE,
         sampled = false;
    SampleShape shape = whole ? (SampleShape){1, count, false} : sample_shape(count, merge->models[0]->count);
    Distances found = {0};
    for (int k = 0; k <= result; k++) {
        for (int j = 0; j <= k && j < result; j++) {
            LinearPart part = linear_part(tensor, j, k);
            if (!part.exact && !sampled &&
                !(sampled = sampler_compare(merge->sampler, &tensor->program, shape, &found, error) &&
                            find_sampled_sums(merge, shape, tensor, error)))
                return false;
            *(k == result ? &estimate->to[j] : figure_of(&estimate->inputs, j, k)) =
                part.exact ? part.squares
                : whole    ? *figure_of(&found, j, k)
                           : correct(tensor, &part, j == k, *figure_of(&found, j, k),
                                     (double)count / (double)(shape.runs * shape.length));
            estimate->estimated |= !part.exact && !whole;
            estimate->inputs_estimated |= !part.exact && !whole && k < result;
        }
    }
    estimate->inputs.skipped = MAX(tensor->skipped, found.skipped);
    return true;
}

/* A VAE from a file of its own has no distances, and would make every total an estimate. */
static bool is_foreign_vae(const EstimatedMerge *merge, const ModelTensor *entry, const TensorGraph *tensor,
                           const Node *const *nodes)
{
    const Node *result = nodes[merge->inputs];
    bool foreign = entry->part == PART_VAE && result->stored && tensor->compared_count &&
                   find_compared(tensor, result) < 0;
    for (int k = 0; k < merge->inputs; k++)
        foreign &= nodes[k] != result;
    return foreign;
}

bool merge_estimate_tensor(const EstimatedMerge *merge, const ModelTensor *entry, int block,
                           MergeEstimate *estimate, Error *error)
{
    TensorGraph tensor = {0};
    MatchedTensor matched;
    bool ok =
        comparison_match(merge->models, merge->inputs + 1, entry, block, &tensor.graph, &matched, error);
    *estimate = (MergeEstimate){.partial = matched.lacking && matched.lacking < merge->inputs};
    if (ok && matched.nodes[0] && matched.nodes[0]->count) {
        find_known_sums(merge, entry->key, &tensor);
        tensor.program = program_compile(matched.nodes, (size_t)merge->inputs + 1, &tensor.graph.arena);
        ok = is_foreign_vae(merge, entry, &tensor, matched.nodes) ||
             estimate_graph(merge, entry->key, &tensor, estimate, error);
    }
    graph_free(&tensor.graph);
    return ok;
}

bool merge_estimate_blocks(const EstimatedMerge *merge, Family family, BlockScheme scheme, const bool *wanted,
                           MergeEstimate blocks[MAX_BLOCKS], const Progress *progress, Error *error)
{
    const Model *first = merge->models[0];
    int *assigned = xcalloc(first->count + 1, sizeof *assigned);
    Blocks listed;
    model_blocks_in(first, family, scheme, &listed, assigned);
    for (int block = 0; block < listed.count; block++)
        if (!wanted || wanted[block])
            blocks[block] = (MergeEstimate){0};
    bool ok = true;
    for (size_t i = 0; ok && i < first->count; i++) {
        int block = assigned[i];
        MergeEstimate one;
        if (block != NO_BLOCK && (!wanted || wanted[block]) &&
            (ok = progress_check(progress, error) &&
                  merge_estimate_tensor(merge, &first->entries[i], block, &one, error)))
            merge_estimate_add(&blocks[block], &one);
    }
    free(assigned);
    return ok;
}

void merge_estimate_add(MergeEstimate *sum, const MergeEstimate *more)
{
    sum->values += more->values;
    distances_add(&sum->inputs, &more->inputs);
    for (int k = 0; k < MAX_TERMS; k++)
        sum->to[k] += more->to[k];
    sum->estimated |= more->estimated;
    sum->inputs_estimated |= more->inputs_estimated;
    sum->partial |= more->partial;
}

MergeEstimate merge_estimate_total(const MergeEstimate *blocks, int count)
{
    MergeEstimate total = {0};
    for (int i = 0; i < count; i++)
        merge_estimate_add(&total, &blocks[i]);
    return total;
}

double distances_norm(const Distances *sums, int input)
{
    return sqrt(sums->squares[input]);
}

double distances_between(const Distances *sums, int first, int second)
{
    return sqrt(sums->between[EITHER_PAIR(first, second)]);
}

double distances_cosine(const Distances *sums, int first, int second)
{
    double a = distances_norm(sums, first), b = distances_norm(sums, second);
    if (a == 0 || b == 0)
        return NAN;
    double cosine = 1 - (sums->between[EITHER_PAIR(first, second)] - (a - b) * (a - b)) / (2 * a * b);
    return CLAMP(cosine, -1, 1);
}

double merge_estimate_distance(const MergeEstimate *estimate, int input)
{
    return sqrt(estimate->to[input]);
}

Label merge_estimate_percent(const MergeEstimate *estimate, double distance)
{
    Label label = {""};
    double percent = distance == 0 ? 0 : 100 * distance / distances_norm(&estimate->inputs, 0);
    if (percent >= 9999.5 || (percent > 0 && percent < 0.005))
        append(label.text, sizeof label.text, percent > 1 ? "vast" : "<.01%%");
    else
        append(label.text, sizeof label.text, "%.*f%%",
               percent == 0 || percent >= 99.95 ? 0
               : percent >= 9.995               ? 1
                                                : 2,
               percent);
    return label;
}
