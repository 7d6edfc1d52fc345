/* The linear methods, and the weights at which the others are linear or undefined. */
#include "compute/crossover.h"
#include "ops/merge/formulas.h"

#include <float.h>

/* 1 - 0.7 - 0.3 is not quite 0 in binary, but whoever typed it means 0. */
static double one_minus(double x)
{
    return fabs(1 - x) <= 8 * DBL_EPSILON ? 0 : 1 - x;
}

Blend blend_weighted_sum(double alpha, double beta)
{
    (void)beta;
    return (Blend){.weight = {1 - alpha, alpha}};
}

Blend blend_add_difference(double alpha, double beta)
{
    (void)beta;
    return (Blend){.weight = {1, alpha, -alpha}, .difference = true};
}

Blend blend_weighted_subtraction(double alpha, double beta)
{
    double rest = one_minus(alpha * beta);
    return (Blend){.weight = {1 / rest, -alpha * beta / rest}};
}

const char *object_to_product_of_one(double alpha, double beta)
{
    return one_minus(alpha * beta) == 0 ? "alpha x beta = 1" : NULL;
}

Blend blend_sum_twice(double alpha, double beta)
{
    return (Blend){.weight = {(1 - beta) * (1 - alpha), (1 - beta) * alpha, beta}};
}

Blend blend_triple_sum(double alpha, double beta)
{
    return (Blend){.weight = {one_minus(alpha + beta), alpha, beta}};
}

/* Weights at which the other methods are linear are exact, read no more than they need, and copy bits. */
static bool choose(Blend *blend, bool applies, Blend weights)
{
    if (applies)
        *blend = weights;
    return applies;
}

bool a_at_zero(const Merging *merging, Blend *blend)
{
    return choose(blend, merging->alpha == 0, blend_weighted_sum(0, 0));
}

bool a_or_b_at_the_ends(const Merging *merging, Blend *blend)
{
    return choose(blend, merging->alpha == 0 || merging->alpha == 1, blend_weighted_sum(merging->alpha, 0));
}

bool tensor_sum_shortcut(const Merging *merging, Blend *blend)
{
    return choose(blend, merging->rows == 0 || merging->count == 0, blend_weighted_sum(0, 0)) ||
           (merging->beta <= 1 && a_at_zero(merging, blend));
}

bool multiply_shortcut(const Merging *merging, Blend *blend)
{
    return merging->alpha == merging->beta && a_or_b_at_the_ends(merging, blend);
}

bool difference_without_beta(const Merging *merging, Blend *blend)
{
    return choose(blend, merging->alpha == 0 || merging->beta == 0, blend_add_difference(merging->alpha, 0));
}

bool ties_shortcut(const Merging *merging, Blend *blend)
{
    return choose(blend, merging->alpha == 0, (Blend){.weight = {0, 0, 1}});
}

/* The shares rise with the frequency, so if the lowest and the highest have the same, all have. */
bool crossover_shortcut(const Merging *merging, Blend *blend)
{
    Filter filter = {.count = merging->count, .middle = merging->alpha, .width = merging->beta};
    double lowest = filter_share(&filter, 0);
    return choose(blend, merging->rows == 0, blend_weighted_sum(1 - merging->alpha, 0)) ||
           choose(blend, lowest == filter_share(&filter, filter_bins(&filter) - 1),
                  blend_weighted_sum(lowest, 0));
}

const char *object_to_alpha_outside(double alpha, double beta)
{
    (void)beta;
    return alpha < 0 || alpha > 1 ? "alpha is outside 0 to 1" : NULL;
}

const char *object_to_dropping_all(double alpha, double beta)
{
    return alpha != 0 && (beta < 0 || beta >= 1)
               ? "beta, the share that is dropped, is not at least 0 and below 1"
               : NULL;
}
