/* What a merge would give, from a survey alone. */
#pragma once

#include "base/text.h"
#include "ops/merge/mix.h"
#include "ops/survey/survey.h"

/* Computes the result for samples of each input, which lie one after another. False when memory runs out. */
bool forecast_values(const Survey *survey, const Mix *mix, size_t index, const float *samples, size_t count,
                     float *result);

/* Sums of squares over some tensors. */
typedef struct {
    uint64_t values;
    Distances inputs;
    double to[MAX_TERMS]; /* from the result to each input */
    bool estimated;
} Forecast;

bool forecast_needs_sample(const Mix *mix);

/* Before there is a sample or a sum, it has no values. Clipping and most non-linear methods need the sample.
 */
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

/* The squared norm of a sum of the inputs. It keeps its digits if the weights add up to about 0. */
double distances_of_sum(const Distances *sums, const double *weights, int inputs);
