#include "ops/survey/forecast.h"

#include "compute/cpu.h"
#include "compute/reduce.h"
#include "stream/trial.h"

#define ROUNDING_OF_WEIGHTS 1e-12

enum {
    LARGEST_SAMPLE = 2048
};

/* Whether the tensor's result is a blend by weights that are known beforehand. */
static bool blend_of(const Survey *survey, const Mix *mix, size_t index, Merging *merging, Blend *blend)
{
    const Shared *shared = &survey->tensors[index];
    *merging = mix_merging(mix, shared->entry, shared->block, survey->readings[index].sources,
                           survey->readings[index].count);
    *blend = (Blend){.weight = {mix->vae == 0, mix->vae == 1}};
    return (shared->entry->part == PART_VAE && mix->vae >= 0) || method_blend(mix->method, merging, blend);
}

static bool is_left_out(const Mix *mix, const Shared *shared)
{
    Part part = shared->entry->part;
    return (part == PART_VAE && mix->vae == VAE_FROM_ELSEWHERE) ||
           (mix->prune && (part == PART_EMA || part == PART_OPTIMIZER));
}

static View input_view(const float *samples, size_t count, int input)
{
    return (View){(float *)samples + (size_t)input * count, DTYPE_F32};
}

/* A method that is not linear takes the sample for a tensor of its own. */
bool forecast_values(const Survey *survey, const Mix *mix, size_t index, const float *samples, size_t count,
                     float *result)
{
    View views[MAX_TERMS];
    Merging merging;
    Blend blend;
    bool is_linear = blend_of(survey, mix, index, &merging, &blend);
    for (int k = 0; k < MAX_TERMS; k++) {
        views[k] = input_view(samples, count, LESSER(k, survey->inputs - 1));
        merging.dtypes[k] = DTYPE_F32;
    }
    merging.rows = count < merging.count ? count : merging.rows;
    merging.count = count;
    BlendStage linear = blend_stage(&blend);
    MethodStage other = {is_linear ? (Stage){0} : *mix->method->stage, merging};
    return count == 0 || (stage_try(is_linear ? &linear.stage : &other.stage, views, count, result) &&
                          (!mix->clip || stage_try(&stage_clip, views, count, result)));
}

double distances_of_sum(const Distances *sums, const double *weights, int inputs)
{
    double squares = 0, total = 0, weighted = 0;
    for (int k = 0; k < inputs; k++) {
        total += weights[k];
        weighted += weights[k] * sums->squares[k];
        for (int j = 0; j < k; j++)
            squares -= weights[j] * weights[k] * sums->between[PAIR(j, k)];
    }
    squares += fabs(total) > ROUNDING_OF_WEIGHTS ? total * weighted : 0;
    return squares > 0 ? squares : 0;
}

static double squares_to_input(const Distances *sums, const Blend *blend, int input)
{
    Blend less = *blend;
    less.weight[input] -= 1;
    return distances_of_sum(sums, less.weight, MAX_TERMS);
}

/* The sums of the sample's inputs, and of its result after them. */
static bool try_on_sample(const Survey *survey, const Mix *mix, size_t index, Distances *sampled)
{
    const Shared *shared = &survey->tensors[index];
    float result[LARGEST_SAMPLE];
    if (!survey->sampled ||
        !forecast_values(survey, mix, index, shared->sample, shared->sample_count, result))
        return false;
    int inputs = LESSER(survey->inputs, MAX_TERMS);
    Reduce step = {.count = shared->sample_count, .inputs = inputs + 1};
    for (int k = 0; k <= inputs; k++)
        step.in[k] = k < inputs ? input_view(shared->sample, step.count, k) : (View){result, DTYPE_F32};
    cpu_fastest_kernels()->compare(&step, 0, sampled);
    return step.count > 0;
}

/* The sample says how each distance compares with one that is known, which is far steadier than the distance
 * itself. That one is the blend's, if it is only clipped, and otherwise the sum of those between the inputs.
 */
static void estimate(const Survey *survey, const Mix *mix, size_t index, const Blend *blend,
                     Forecast *forecast)
{
    Distances sampled = {0};
    forecast->estimated = true;
    if (!try_on_sample(survey, mix, index, &sampled))
        return;
    int inputs = LESSER(survey->inputs, MAX_TERMS);
    for (int k = 0; k < inputs; k++) {
        double known = forecast->to[k], in_sample = blend ? squares_to_input(&sampled, blend, k) : 0;
        for (int pair = 0; !blend && pair < PAIR(0, inputs); pair++) {
            known += forecast->inputs.between[pair];
            in_sample += sampled.between[pair];
        }
        double found = sampled.between[PAIR(k, inputs)];
        if (in_sample > 0 || found > 0)
            forecast->to[k] = found * (in_sample > 0 ? known / in_sample
                                                     : (double)forecast->values /
                                                           (double)survey->tensors[index].sample_count);
    }
}

bool forecast_needs_sample(const Mix *mix)
{
    return mix->clip || !(mix->method->blend || mix->method->blend_by_sums);
}

static bool lies_between(const Blend *blend)
{
    return blend->weight[2] == 0 && blend->weight[0] >= 0 && blend->weight[1] >= 0 &&
           fabs(blend->weight[0] + blend->weight[1] - 1) <= ROUNDING_OF_WEIGHTS;
}

Forecast forecast_tensor(const Survey *survey, const Mix *mix, size_t index)
{
    const Distances *sums = survey_sums(survey, index);
    const Shared *shared = &survey->tensors[index];
    if (!sums || is_left_out(mix, shared))
        return (Forecast){.estimated = !sums};
    Forecast forecast = {
        .values = survey->readings[index].count, .inputs = *sums, .estimated = sums == &shared->estimate};
    Merging merging;
    Blend blend;
    bool linear = blend_of(survey, mix, index, &merging, &blend);
    if (!linear && mix->method->blend_by_sums) {
        blend = mix->method->blend_by_sums(merging.alpha, sums);
        linear = true;
    }
    for (int k = 0; linear && k < LESSER(survey->inputs, MAX_TERMS); k++)
        forecast.to[k] = squares_to_input(sums, &blend, k);
    if (!linear || (mix->clip && !lies_between(&blend)))
        estimate(survey, mix, index, linear ? &blend : NULL, &forecast);
    return forecast;
}

void forecast_add(Forecast *sum, const Forecast *more)
{
    sum->values += more->values;
    distances_add(&sum->inputs, &more->inputs);
    for (int k = 0; k < MAX_TERMS; k++)
        sum->to[k] += more->to[k];
    sum->estimated |= more->estimated;
}

Forecast forecast_block(const Survey *survey, const Mix *mix, int block)
{
    Forecast sum = {0};
    for (size_t i = 0; i < survey->count; i++) {
        if (block == NO_BLOCK || survey->tensors[i].block == block) {
            Forecast one = forecast_tensor(survey, mix, i);
            forecast_add(&sum, &one);
        }
    }
    return sum;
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

double forecast_distance(const Forecast *forecast, int input)
{
    return sqrt(forecast->to[input]);
}

Label forecast_percent(const Forecast *forecast, double distance)
{
    Label label = {""};
    double percent = distance == 0 ? 0 : 100 * distance / distances_norm(&forecast->inputs, 0);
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
