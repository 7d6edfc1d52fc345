/* The methods that see a chunk at a time, some after a first pass for the tensor's norms. */
#include "ops/merge/internal.h"

#include <math.h>

/* The sine of an angle below which slerp is a weighted sum. */
#define NEARLY_PARALLEL 1e-4

enum {
    AB = PAIR(0, 1),
    AC = PAIR(0, 2),
    BC = PAIR(1, 2)
};

bool method_run_formula(const Node *node, const Chunk *chunk, Formula formula, Error *error)
{
    formula.count = chunk->count;
    formula.out = chunk->target;
    formula.alpha = (float)args_of(node)->alpha;
    formula.beta = (float)args_of(node)->beta;
    formula.counted = chunk->counted;
    if (!chunk_inputs(chunk, MAX_TERMS, formula.in, error))
        return false;
    chunk->backend->formula(chunk->lane, &formula);
    return true;
}

static bool sum_inputs(const Chunk *chunk, size_t inputs, Error *error)
{
    Reduce step = {.count = chunk->count, .inputs = (int)inputs};
    return chunk_inputs(chunk, inputs, step.in, error) &&
           chunk->backend->compare(chunk->lane, &step, chunk->state, error);
}

static bool measure_two(const Node *node, const Chunk *chunk, Error *error)
{
    (void)node;
    return sum_inputs(chunk, 2, error);
}

static bool measure_three(const Node *node, const Chunk *chunk, Error *error)
{
    (void)node;
    return sum_inputs(chunk, MAX_TERMS, error);
}

/* Where in the chunk the row at this share of the tensor starts. */
static size_t start_of_row(const MethodArgs *args, const Chunk *chunk, double share)
{
    double rows = (double)args->rows, row = CLAMP(floor(rows * share), 0, rows);
    uint64_t element = (uint64_t)row * (args->count / args->rows);
    if (chunk->sampled)
        return (size_t)(row / rows * (double)chunk->count);
    return CLAMP(element, chunk->first, chunk->first + chunk->count) - chunk->first;
}

static bool run_tensor_sum(const Node *node, const Chunk *chunk, Error *error)
{
    const MethodArgs *args = args_of(node);
    double end = args->alpha + args->beta;
    bool wraps = end > 1;
    size_t from = start_of_row(args, chunk, wraps ? end - 1 : args->beta);
    size_t to = start_of_row(args, chunk, wraps ? args->beta : end);
    const size_t bounds[] = {0, from, MAX(from, to), chunk->count};
    for (int part = 0; part < 3; part++) {
        Combine step = {bounds[part + 1] - bounds[part], 1, .out = view_from(chunk->target, bounds[part]),
                        .weight = {1}, .counted = chunk->counted};
        if (step.count == 0)
            continue;
        if (!chunk_input(chunk, (part == 1) != wraps, step.in, error))
            return false;
        step.in[0] = view_from(step.in[0], bounds[part]);
        chunk->backend->combine(chunk->lane, &step);
    }
    return true;
}

/* Both norms follow from the distances: that of the weighted sum less C, and that of the unit differences'
 * mean, which is 1 unless one of them is 0. */
static bool run_euclidean(const Node *node, const Chunk *chunk, Error *error)
{
    const double *apart = ((const Distances *)chunk->state)->between, alpha = args_of(node)->alpha;
    double wanted = fmax((1 - alpha) * apart[AC] + alpha * apart[BC] - alpha * (1 - alpha) * apart[AB], 0);
    double present = (1 - alpha) * (apart[AC] > 0) + alpha * (apart[BC] > 0),
           growth = present > 0 ? wanted / present : 0;
    Formula formula = {.kind = FORMULA_EUCLIDEAN,
                       .of_a = apart[AC] > 0 ? (float)sqrt(growth * (1 - alpha) / apart[AC]) : 0,
                       .of_b = apart[BC] > 0 ? (float)sqrt(growth * alpha / apart[BC]) : 0};
    return method_run_formula(node, chunk, formula, error);
}

static bool run_multiply(const Node *node, const Chunk *chunk, Error *error)
{
    double alpha = args_of(node)->alpha;
    return method_run_formula(
        node, chunk,
        (Formula){.kind = FORMULA_MULTIPLY, .of_a = (float)pow(0, 1 - alpha), .of_b = (float)pow(0, alpha)},
        error);
}

static bool run_similarity(const Node *node, const Chunk *chunk, Error *error)
{
    return method_run_formula(node, chunk, (Formula){.kind = FORMULA_SIMILARITY}, error);
}

/* The angle comes from the chord between the two directions, which keeps its digits when they are close. */
static Blend slerp_blend(double alpha, const Distances *sums)
{
    double a = sqrt(sums->squares[0]), b = sqrt(sums->squares[1]);
    double half_chord = a * b > 0 ? sqrt(fmax(sums->between[AB] - (a - b) * (a - b), 0) / (a * b)) / 2 : 0;
    double angle = 2 * asin(fmin(half_chord, 1));
    if (sin(angle) < NEARLY_PARALLEL)
        return (Blend){.weight = {1 - alpha, alpha}};
    double length = ((1 - alpha) * a + alpha * b) / sin(angle);
    return (Blend){.weight = {length * sin((1 - alpha) * angle) / a, length * sin(alpha * angle) / b}};
}

static bool run_slerp(const Node *node, const Chunk *chunk, Error *error)
{
    Blend blend = slerp_blend(args_of(node)->alpha, chunk->state);
    Combine step = {chunk->count, 2, .out = chunk->target, .weight = {blend.weight[0], blend.weight[1]},
                    .counted = chunk->counted};
    if (!chunk_inputs(chunk, 2, step.in, error))
        return false;
    chunk->backend->combine(chunk->lane, &step);
    return true;
}

static bool run_train(const Node *node, const Chunk *chunk, Error *error)
{
    return method_run_formula(node, chunk, (Formula){.kind = FORMULA_TRAIN}, error);
}

/* How many times A - C is in B - C. */
static double projection(const Distances *sums)
{
    const double *apart = sums->between;
    return apart[AC] > 0 ? (apart[AC] + apart[BC] - apart[AB]) / (2 * apart[AC]) : 0;
}

static Blend perpendicular_blend(double alpha, const Distances *sums)
{
    double along = alpha * projection(sums);
    return (Blend){.weight = {1 - along, alpha, along - alpha}};
}

/* Not by those weights, which can be huge and cancel. */
static bool run_perpendicular(const Node *node, const Chunk *chunk, Error *error)
{
    return method_run_formula(
        node, chunk, (Formula){.kind = FORMULA_PERPENDICULAR, .of_a = (float)projection(chunk->state)},
        error);
}

static bool run_dare(const Node *node, const Chunk *chunk, Error *error)
{
    const MethodArgs *args = args_of(node);
    Formula formula = {.kind = FORMULA_DARE,
                       .of_b = (float)(args->alpha / (1 - args->beta)),
                       .dropped = (uint32_t)(args->beta * 0x1p32),
                       .key = args->key,
                       .first = chunk->first};
    return method_run_formula(node, chunk, formula, error);
}

#define AFTER_SUMS(sums) .access = ACCESS_TWO_PASS, .measure = (sums), .state_size = sizeof(Distances)

const NodeType tensor_sum_type = {.run = run_tensor_sum};
const NodeType euclidean_type = {
    .run = run_euclidean, .change = CHANGE_BLENDS, .nanoseconds = 1.2, AFTER_SUMS(measure_three)};
const NodeType multiply_type = {.run = run_multiply, .change = CHANGE_BLENDS, .nanoseconds = 2.1};
const NodeType similarity_type = {.run = run_similarity, .change = CHANGE_BLENDS, .nanoseconds = 0.5};
const NodeType slerp_type = {
    .run = run_slerp, .change = CHANGE_BLENDS, .nanoseconds = 0.3, AFTER_SUMS(measure_two)};
const NodeType train_type = {.run = run_train, .change = CHANGE_BLENDS, .nanoseconds = 0.3};
const NodeType perpendicular_type = {
    .run = run_perpendicular, .change = CHANGE_BLENDS, .nanoseconds = 1.1, AFTER_SUMS(measure_three)};
const NodeType dare_type = {.run = run_dare, .change = CHANGE_BLENDS, .nanoseconds = 0.5};

bool method_blend_by_sums(const Node *node, const Distances *sums, Blend *blend)
{
    if (node->type != &slerp_type && node->type != &perpendicular_type)
        return false;
    *blend = (node->type == &slerp_type ? slerp_blend : perpendicular_blend)(args_of(node)->alpha, sums);
    return true;
}
