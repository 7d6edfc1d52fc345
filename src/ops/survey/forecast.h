/* What a merge would give, from a survey alone. */
#pragma once

#include "base/text.h"
#include "ops/merge/methods.h"
#include "ops/settings.h"
#include "ops/survey/survey.h"

enum {
    VAE_BLENDED = -1,
    VAE_FROM_ELSEWHERE = -2
};

/* A merge, as far as the result's values go. */
typedef struct {
    Blend blends[MAX_BLOCKS];
    int vae; /* the input that supplies it, or one of the above */
    bool clip, prune;
} Mix;

/* From merge's settings and resolved weights. Fails where the method is undefined. */
bool mix_init(Mix *mix, const Settings *settings, const Blocks *blocks, const double *alpha,
              const double *beta, Error *error);

/* Computes the result for samples of each input, which lie one after another. */
void mix_apply(const Mix *mix, const Shared *shared, const float *samples, size_t count, float *result);

/* Sums of squares over some tensors. */
typedef struct {
    uint64_t values;
    Distances inputs;
    double to[MAX_TERMS]; /* from the result to each input */
    bool estimated;
} Forecast;

/* Before there is a sample or a sum, it has no values. Clipping needs the sample. */
Forecast forecast_tensor(const Survey *survey, const Mix *mix, size_t index);

/* For one block, or with NO_BLOCK for all. */
Forecast forecast_block(const Survey *survey, const Mix *mix, int block);
void forecast_add(Forecast *sum, const Forecast *more);

/* These take roots. */
double distances_norm(const Distances *sums, int input);
double distances_between(const Distances *sums, int first, int second);
double distances_cosine(const Distances *sums, int first, int second); /* NaN beside a zero */
double forecast_distance(const Forecast *forecast, int input);

/* "2.6%", of the first input's norm. */
Label forecast_percent(const Forecast *forecast, double distance);

/* The squared norm of a sum of the inputs whose weights add up to 0. */
double distances_of_sum(const Distances *sums, const double *weights, int inputs);
