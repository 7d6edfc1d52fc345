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

static const char *object_to_product_of_one(double alpha, double beta)
{
    return one_minus(alpha * beta) == 0 ? "alpha x beta = 1" : NULL;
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
    {.choice = {"weighted_sum", " weighted-sum ", "(1-alpha) A + alpha B"},
     .formula = "(1-α)A + αB",
     .purpose = "Blends two models.",
     .inputs = 2,
     .blend = weighted_sum},
    {.choice = {"add_difference", " add-difference ", "A + alpha (B - C)"},
     .formula = "A + α(B-C)",
     .purpose = "Gives A what B learnt when it was tuned from C.",
     .inputs = 3,
     .blend = add_difference},
    {.choice = {"weighted_subtraction", " weighted-subtraction ", "(A - alpha beta B) / (1 - alpha beta)"},
     .formula = "(A - αβB) / (1-αβ)",
     .purpose = "Takes B back out of a blend A.",
     .inputs = 2,
     .uses_beta = true,
     .blend = weighted_subtraction,
     .object = object_to_product_of_one},
    {.choice = {"sum_twice", " sum-twice ", "(1-beta) ((1-alpha) A + alpha B) + beta C"},
     .formula = "(1-β)((1-α)A + αB) + βC",
     .purpose = "Blends A with B, then the result with C.",
     .inputs = 3,
     .uses_beta = true,
     .blend = sum_twice},
    {.choice = {"triple_sum", " triple-sum ", "(1-alpha-beta) A + alpha B + beta C"},
     .formula = "(1-α-β)A + αB + βC",
     .purpose = "Blends three models at once.",
     .inputs = 3,
     .uses_beta = true,
     .blend = triple_sum},
    {.choice = {0}},
};

static bool is_usable(const Blend *blend)
{
    double sum = 0;
    for (int i = 0; i < MAX_TERMS; i++)
        sum += fabs(blend->weight[i]);
    return sum > 0 && sum <= FLT_MAX;
}

bool method_blends(const Method *method, const Blocks *blocks, const double *alpha, const double *beta,
                   Blend *blends, Error *error)
{
    for (int i = 0; i < blocks->count; i++) {
        const char *name = blocks->items[i].name;
        blends[i] = method->blend(alpha[i], beta[i]);
        const char *objection = method->object ? method->object(alpha[i], beta[i]) : NULL;
        if (objection)
            return fail(error, "%s is undefined in %s, where %s", method->choice.name, name, objection);
        if (!is_usable(&blends[i]))
            return fail(error, "the weights of %s are too large to compute with", name);
    }
    return true;
}
