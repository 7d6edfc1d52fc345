#include "ops/survey/forecast.h"

#include "compute/cpu.h"
#include "compute/reduce.h"

#include <string.h>

enum {
    LARGEST_SAMPLE = 2048
};

bool mix_init(Mix *mix, const Settings *settings, const Blocks *blocks, const double *alpha,
              const double *beta, Error *error)
{
    const Choice *vae = settings_choice(settings, "vae");
    *mix = (Mix){.vae = !vae                              ? VAE_FROM_ELSEWHERE
                        : strcmp(vae->name, "blend") == 0 ? VAE_BLENDED
                                                          : *vae->name - 'a',
                 .clip = settings_given(settings, "clip"),
                 .prune = settings_given(settings, "prune")};
    return method_blends((const Method *)settings_choice(settings, "method"), blocks, alpha, beta,
                         mix->blends, error);
}

static Blend blend_of(const Mix *mix, const Shared *shared)
{
    if (shared->entry->part != PART_VAE || mix->vae < 0)
        return mix->blends[shared->block];
    return (Blend){.weight = {mix->vae == 0, mix->vae == 1}};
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

void mix_apply(const Mix *mix, const Shared *shared, const float *samples, size_t count, float *result)
{
    const CpuKernels *kernels = cpu_fastest_kernels();
    Blend blend = blend_of(mix, shared);
    Combine step = {.count = count, .out = {result, DTYPE_F32}};
    for (int k = 0; k < MAX_TERMS; k++) {
        if (blend.weight[k] != 0) {
            step.weight[step.terms] = blend.weight[k];
            step.in[step.terms++] = input_view(samples, count, k);
        }
    }
    step.difference = blend.difference && step.terms == MAX_TERMS;
    kernels->combine(&step, 0, &(Tally){0});
    if (mix->clip)
        kernels->clip(&(Clip){count,
                              step.out,
                              {input_view(samples, count, 0), input_view(samples, count, 1)},
                              step.out,
                              false},
                      0, &(Tally){0});
}

double distances_of_sum(const Distances *sums, const double *weights, int inputs)
{
    double squares = 0;
    for (int k = 0; k < inputs; k++)
        for (int j = 0; j < k; j++)
            squares -= weights[j] * weights[k] * sums->between[PAIR(j, k)];
    return squares > 0 ? squares : 0;
}

/* Every method's weights add up to 1. */
static double squares_to_input(const Distances *sums, const Blend *blend, int input)
{
    Blend less = *blend;
    less.weight[input] = 0;
    for (int k = 0; k < MAX_TERMS; k++)
        less.weight[input] -= k == input ? 0 : blend->weight[k];
    return distances_of_sum(sums, less.weight, MAX_TERMS);
}

/* The sample says by what share clipping changes each distance, which is far steadier than the distance
 * itself. */
static void correct_for_clipping(const Survey *survey, const Mix *mix, size_t index, Forecast *forecast)
{
    const Shared *shared = &survey->tensors[index];
    Blend blend = blend_of(mix, shared);
    if (blend.weight[2] == 0 && blend.weight[0] >= 0 && blend.weight[1] >= 0)
        return; /* it lies between the two already */
    forecast->estimated = true;
    if (!survey->sampled || shared->sample_count == 0)
        return;
    float result[LARGEST_SAMPLE];
    int inputs = LESSER(survey->inputs, MAX_TERMS);
    Reduce step = {.count = shared->sample_count, .inputs = inputs + 1};
    mix_apply(mix, shared, shared->sample, step.count, result);
    for (int k = 0; k <= inputs; k++)
        step.in[k] = k < inputs ? input_view(shared->sample, step.count, k) : (View){result, DTYPE_F32};
    Distances sampled = {0};
    cpu_fastest_kernels()->compare(&step, 0, &sampled);
    for (int k = 0; k < inputs; k++) {
        double unclipped = squares_to_input(&sampled, &blend, k), clipped = sampled.between[PAIR(k, inputs)];
        if (unclipped > 0 || clipped > 0)
            forecast->to[k] = unclipped > 0 ? forecast->to[k] * clipped / unclipped
                                            : clipped * (double)forecast->values / (double)step.count;
    }
}

Forecast forecast_tensor(const Survey *survey, const Mix *mix, size_t index)
{
    const Distances *sums = survey_sums(survey, index);
    const Shared *shared = &survey->tensors[index];
    if (!sums || is_left_out(mix, shared))
        return (Forecast){.estimated = !sums};
    Forecast forecast = {
        .values = survey->readings[index].count, .inputs = *sums, .estimated = sums == &shared->estimate};
    Blend blend = blend_of(mix, shared);
    for (int k = 0; k < LESSER(survey->inputs, MAX_TERMS); k++)
        forecast.to[k] = squares_to_input(sums, &blend, k);
    if (mix->clip)
        correct_for_clipping(survey, mix, index, &forecast);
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
