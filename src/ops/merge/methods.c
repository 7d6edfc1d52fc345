#include "ops/merge/methods.h"

#include <float.h>
#include <math.h>

/* 1 - 0.7 - 0.3 is not quite 0 in binary, but whoever typed it means 0. */
static double one_minus(double x)
{
    return fabs(1 - x) <= 8 * DBL_EPSILON ? 0 : 1 - x;
}

static Blend weighted_sum(double alpha, double beta)
{
    (void)beta;
    return (Blend){.weight = {1 - alpha, alpha}};
}

static Blend add_difference(double alpha, double beta)
{
    (void)beta;
    return (Blend){.weight = {1, alpha, -alpha}, .difference = true};
}

static Blend weighted_subtraction(double alpha, double beta)
{
    double rest = one_minus(alpha * beta);
    return (Blend){.weight = {1 / rest, -alpha * beta / rest}};
}

static Blend sum_twice(double alpha, double beta)
{
    return (Blend){.weight = {(1 - beta) * (1 - alpha), (1 - beta) * alpha, beta}};
}

static Blend triple_sum(double alpha, double beta)
{
    return (Blend){.weight = {one_minus(alpha + beta), alpha, beta}};
}

const Method merge_methods[] = {
    {{"weighted_sum", " weighted-sum ", "(1-alpha) A + alpha B"},
     "(1-α)A + αB",
     "Blends two models.",
     2,
     false,
     weighted_sum},
    {{"add_difference", " add-difference ", "A + alpha (B - C)"},
     "A + α(B-C)",
     "Gives A what B learnt when it was tuned from C.",
     3,
     false,
     add_difference},
    {{"weighted_subtraction", " weighted-subtraction ", "(A - alpha beta B) / (1 - alpha beta)"},
     "(A - αβB) / (1-αβ)",
     "Takes B back out of a blend A.",
     2,
     true,
     weighted_subtraction},
    {{"sum_twice", " sum-twice ", "(1-beta) ((1-alpha) A + alpha B) + beta C"},
     "(1-β)((1-α)A + αB) + βC",
     "Blends A with B, then the result with C.",
     3,
     true,
     sum_twice},
    {{"triple_sum", " triple-sum ", "(1-alpha-beta) A + alpha B + beta C"},
     "(1-α-β)A + αB + βC",
     "Blends three models at once.",
     3,
     true,
     triple_sum},
    {.choice = {0}},
};
