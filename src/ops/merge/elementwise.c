/* The methods that see a chunk at a time, some after a first pass for the tensor's norms. */
#include "ops/merge/formulas.h"

#include <math.h>

/* The sine of an angle below which slerp is a weighted sum. */
#define NEARLY_PARALLEL 1e-4

enum {
    AB = PAIR(0, 1),
    AC = PAIR(0, 2),
    BC = PAIR(1, 2)
};

bool method_run_formula(const Stage *stage, const Chunk *chunk, Formula formula, Error *error)
{
    formula.count = chunk->count;
    formula.out = chunk->target;
    formula.alpha = (float)merging_of(stage)->alpha;
    formula.beta = (float)merging_of(stage)->beta;
    formula.tallied = chunk->last;
    if (!chunk_sources(chunk, MAX_TERMS, formula.in, error))
        return false;
    chunk->backend->formula(chunk->lane, &formula);
    return true;
}

static bool sum_sources(const Chunk *chunk, int inputs, Error *error)
{
    Reduce step = {.count = chunk->count, .inputs = inputs};
    return chunk_sources(chunk, inputs, step.in, error) &&
           chunk->backend->compare(chunk->lane, &step, chunk->state, error);
}

static bool survey_two(const Stage *stage, const Chunk *chunk, Error *error)
{
    (void)stage;
    return sum_sources(chunk, 2, error);
}

static bool survey_three(const Stage *stage, const Chunk *chunk, Error *error)
{
    (void)stage;
    return sum_sources(chunk, MAX_TERMS, error);
}

/* Where in the chunk the row at this share of the tensor starts. */
static size_t start_of_row(const Merging *merging, const Chunk *chunk, double share)
{
    double rows = (double)merging->rows, row = CLAMP(floor(rows * share), 0, rows);
    uint64_t element = (uint64_t)row * (merging->count / merging->rows);
    return CLAMP(element, chunk->first, chunk->first + chunk->count) - chunk->first;
}

static bool run_tensor_sum(const Stage *stage, const Chunk *chunk, Error *error)
{
    const Merging *merging = merging_of(stage);
    double end = merging->alpha + merging->beta;
    bool wraps = end > 1;
    size_t from = start_of_row(merging, chunk, wraps ? end - 1 : merging->beta);
    size_t to = start_of_row(merging, chunk, wraps ? merging->beta : end);
    const size_t bounds[] = {0, from, GREATER(from, to), chunk->count};
    for (int part = 0; part < 3; part++) {
        Combine step = {bounds[part + 1] - bounds[part], 1, .out = view_from(chunk->target, bounds[part]),
                        .weight = {1}, .tallied = chunk->last};
        if (step.count == 0)
            continue;
        if (!chunk_source(chunk, (part == 1) != wraps, step.in, error))
            return false;
        step.in[0] = view_from(step.in[0], bounds[part]);
        chunk->backend->combine(chunk->lane, &step);
    }
    return true;
}

/* Both norms follow from the distances: that of the weighted sum less C, and that of the unit differences'
 * mean, which is 1 unless one of them is 0. */
static bool run_euclidean(const Stage *stage, const Chunk *chunk, Error *error)
{
    const double *apart = ((const Distances *)chunk->state)->between, alpha = merging_of(stage)->alpha;
    double wanted = fmax((1 - alpha) * apart[AC] + alpha * apart[BC] - alpha * (1 - alpha) * apart[AB], 0);
    double present = (1 - alpha) * (apart[AC] > 0) + alpha * (apart[BC] > 0),
           growth = present > 0 ? wanted / present : 0;
    Formula formula = {.kind = FORMULA_EUCLIDEAN,
                       .of_a = apart[AC] > 0 ? (float)sqrt(growth * (1 - alpha) / apart[AC]) : 0,
                       .of_b = apart[BC] > 0 ? (float)sqrt(growth * alpha / apart[BC]) : 0};
    return method_run_formula(stage, chunk, formula, error);
}

static bool run_multiply(const Stage *stage, const Chunk *chunk, Error *error)
{
    double alpha = merging_of(stage)->alpha;
    return method_run_formula(
        stage, chunk,
        (Formula){.kind = FORMULA_MULTIPLY, .of_a = (float)pow(0, 1 - alpha), .of_b = (float)pow(0, alpha)},
        error);
}

static bool run_similarity(const Stage *stage, const Chunk *chunk, Error *error)
{
    return method_run_formula(stage, chunk, (Formula){.kind = FORMULA_SIMILARITY}, error);
}

/* The angle comes from the chord between the two directions, which keeps its digits when they are close. */
Blend slerp_blend(double alpha, const Distances *sums)
{
    double a = sqrt(sums->squares[0]), b = sqrt(sums->squares[1]);
    double half_chord = a * b > 0 ? sqrt(fmax(sums->between[AB] - (a - b) * (a - b), 0) / (a * b)) / 2 : 0;
    double angle = 2 * asin(fmin(half_chord, 1));
    if (sin(angle) < NEARLY_PARALLEL)
        return (Blend){.weight = {1 - alpha, alpha}};
    double length = ((1 - alpha) * a + alpha * b) / sin(angle);
    return (Blend){.weight = {length * sin((1 - alpha) * angle) / a, length * sin(alpha * angle) / b}};
}

static bool run_slerp(const Stage *stage, const Chunk *chunk, Error *error)
{
    Blend blend = slerp_blend(merging_of(stage)->alpha, chunk->state);
    Combine step = {chunk->count, 2, .out = chunk->target, .weight = {blend.weight[0], blend.weight[1]},
                    .tallied = chunk->last};
    if (!chunk_sources(chunk, 2, step.in, error))
        return false;
    chunk->backend->combine(chunk->lane, &step);
    return true;
}

static bool run_train(const Stage *stage, const Chunk *chunk, Error *error)
{
    return method_run_formula(stage, chunk, (Formula){.kind = FORMULA_TRAIN}, error);
}

/* How many times A - C is in B - C. */
static double projection(const Distances *sums)
{
    const double *apart = sums->between;
    return apart[AC] > 0 ? (apart[AC] + apart[BC] - apart[AB]) / (2 * apart[AC]) : 0;
}

Blend perpendicular_blend(double alpha, const Distances *sums)
{
    double along = alpha * projection(sums);
    return (Blend){.weight = {1 - along, alpha, along - alpha}};
}

/* Not by those weights, which can be huge and cancel. */
static bool run_perpendicular(const Stage *stage, const Chunk *chunk, Error *error)
{
    return method_run_formula(
        stage, chunk, (Formula){.kind = FORMULA_PERPENDICULAR, .of_a = (float)projection(chunk->state)},
        error);
}

static bool run_dare(const Stage *stage, const Chunk *chunk, Error *error)
{
    const Merging *merging = merging_of(stage);
    Formula formula = {.kind = FORMULA_DARE,
                       .of_b = (float)(merging->alpha / (1 - merging->beta)),
                       .dropped = (uint32_t)(merging->beta * 0x1p32),
                       .key = merging->key,
                       .first = chunk->first};
    return method_run_formula(stage, chunk, formula, error);
}

#define AFTER_SUMS(sums) .reach = REACH_TWO_PASSES, .survey = (sums), .state_size = sizeof(Distances)

const Stage stage_tensor_sum = {.run = run_tensor_sum};
const Stage stage_euclidean = {.run = run_euclidean, .nanoseconds = 1.2, AFTER_SUMS(survey_three)};
const Stage stage_multiply = {.run = run_multiply, .nanoseconds = 2.1};
const Stage stage_similarity = {.run = run_similarity, .nanoseconds = 0.5};
const Stage stage_slerp = {.run = run_slerp, .nanoseconds = 0.3, AFTER_SUMS(survey_two)};
const Stage stage_train = {.run = run_train, .nanoseconds = 0.3};
const Stage stage_perpendicular = {.run = run_perpendicular, .nanoseconds = 1.1, AFTER_SUMS(survey_three)};
const Stage stage_dare = {.run = run_dare, .nanoseconds = 0.5};
