#include "ops/merge/formulas.h"

#include <float.h>
#include <math.h>

const Method merge_methods[] = {
    {.choice = {"weighted_sum", " weighted-sum ", "(1-alpha) A + alpha B"},
     .formula = "(1-α)A + αB",
     .purpose = "Blends two models.",
     .inputs = 2,
     .blend = blend_weighted_sum},
    {.choice = {"add_difference", " add-difference ", "A + alpha (B - C)"},
     .formula = "A + α(B-C)",
     .purpose = "Gives A what B learnt when it was tuned from C.",
     .inputs = 3,
     .from_base = true,
     .blend = blend_add_difference},
    {.choice = {"weighted_subtraction", " weighted-subtraction ", "(A - alpha beta B) / (1 - alpha beta)"},
     .formula = "(A - αβB) / (1-αβ)",
     .purpose = "Takes B back out of a blend A.",
     .inputs = 2,
     .uses_beta = true,
     .blend = blend_weighted_subtraction,
     .object = object_to_product_of_one},
    {.choice = {"sum_twice", " sum-twice ", "(1-beta) ((1-alpha) A + alpha B) + beta C"},
     .formula = "(1-β)((1-α)A + αB) + βC",
     .purpose = "Blends A with B, then the result with C.",
     .inputs = 3,
     .uses_beta = true,
     .blend = blend_sum_twice},
    {.choice = {"triple_sum", " triple-sum ", "(1-alpha-beta) A + alpha B + beta C"},
     .formula = "(1-α-β)A + αB + βC",
     .purpose = "Blends three models at once.",
     .inputs = 3,
     .uses_beta = true,
     .blend = blend_triple_sum},
    {.choice = {"tensor_sum", " tensor-sum ", "B's rows from share beta to beta + alpha"},
     .formula = "B's rows from share β to β+α",
     .purpose = "Splices whole rows of B into A, without averaging any.",
     .inputs = 2,
     .uses_beta = true,
     .stage = &stage_tensor_sum,
     .shortcut = tensor_sum_shortcut},
    {.choice = {"euclidean_add_difference", " euclidean-add-difference ",
                "C + root((1-alpha) (A-C)^2 + alpha (B-C)^2)"},
     .formula = "C ± √((1-α)(A-C)² + α(B-C)²), rescaled",
     .purpose = "Blends two tunes of C, keeping the strong changes of each.",
     .inputs = 3,
     .from_base = true,
     .object = object_to_alpha_outside,
     .stage = &stage_euclidean,
     .shortcut = a_or_b_at_the_ends},
    {.choice = {"multiply_difference", " multiply-difference ",
                "C + |A-C|^(1-alpha) |B-C|^alpha; sign by beta"},
     .formula = "C ± |A-C|^(1-α) |B-C|^α; sign by β",
     .purpose = "Keeps what both tunes of C changed, and little else.",
     .inputs = 3,
     .uses_beta = true,
     .from_base = true,
     .beyond_range = "gives NaN or Inf wherever a tune equals C",
     .stage = &stage_multiply,
     .shortcut = multiply_shortcut},
    {.choice = {"similarity_add_difference", " similarity-add-difference ",
                "A + alpha (B - C); by beta, less where A = B"},
     .formula = "A + α(B-C); by β, less where A = B",
     .purpose = "Adds B's learning without doubling what A has already.",
     .inputs = 3,
     .uses_beta = true,
     .from_base = true,
     .stage = &stage_similarity,
     .shortcut = difference_without_beta},
    {.choice = {"ties_add_difference", " ties-add-difference ",
                "C + alpha mean(top beta of A-C, B-C that agree)"},
     .formula = "C + α mean(top β of A-C, B-C that agree)",
     .purpose = "Joins two tunes of C, dropping small and opposed changes.",
     .inputs = 3,
     .uses_beta = true,
     .from_base = true,
     .stage = &stage_ties,
     .shortcut = ties_shortcut},
    {.choice = {"top_k_tensor_sum", " top-k-tensor-sum ", "A in B's order, at ranks beta to beta + alpha"},
     .formula = "A in B's order, at ranks β to β+α",
     .purpose = "Gives A's values B's pattern, in one band of magnitudes.",
     .inputs = 2,
     .uses_beta = true,
     .stage = &stage_top_k,
     .shortcut = a_at_zero},
    {.choice = {"distribution_crossover", " distribution-crossover ",
                "sorted by C: A below frequency alpha, B above"},
     .formula = "sorted by C: A below frequency α, B above",
     .purpose = "Takes A's broad shape and B's detail; β softens the cut.",
     .inputs = 3,
     .uses_beta = true,

     .stage = &stage_crossover,
     .shortcut = crossover_shortcut},
    {.choice = {"slerp", NULL, "alpha of the way along the arc from A to B"},
     .formula = "α of the way along the arc from A to B",
     .purpose = "Blends two unlike models without shrinking their weights.",
     .inputs = 2,
     .stage = &stage_slerp,
     .shortcut = a_or_b_at_the_ends,
     .blend_by_sums = slerp_blend},
    {.choice = {"train_difference", " train-difference ", "A + 1.8 alpha (B-C) |B-A| / (|B-A| + |B-C|)"},
     .formula = "A + 1.8α(B-C) |B-A| / (|B-A| + |B-C|)",
     .purpose = "Adds B's learning, most where A is still far from B.",
     .inputs = 3,
     .from_base = true,
     .stage = &stage_train,
     .shortcut = a_at_zero},
    {.choice = {"add_perpendicular", " add-perpendicular ", "A + alpha (the part of B-C across A-C)"},
     .formula = "A + α(the part of B-C across A-C)",
     .purpose = "Adds only what B learnt and A did not.",
     .inputs = 3,
     .from_base = true,
     .stage = &stage_perpendicular,
     .shortcut = a_at_zero,
     .blend_by_sums = perpendicular_blend},
    {.choice = {"dare", NULL, "A + alpha (B-C) / (1-beta), dropping beta of it"},
     .formula = "A + α(B-C) / (1-β), dropping β of it",
     .purpose = "Adds a random part of B's learning, so that tunes clash less.",
     .inputs = 3,
     .uses_beta = true,
     .from_base = true,
     .object = object_to_dropping_all,
     .stage = &stage_dare,
     .shortcut = difference_without_beta},
    {.choice = {0}},
};

static bool is_usable(const Blend *blend)
{
    double sum = 0;
    for (int i = 0; i < MAX_TERMS; i++)
        sum += fabs(blend->weight[i]);
    return sum > 0 && sum <= FLT_MAX;
}

bool method_check(const Method *method, double alpha, double beta, const char *place, Error *error)
{
    const char *objection = method->object ? method->object(alpha, beta) : NULL;
    if (objection)
        return fail(error, "%s is undefined in %s, where %s", method->choice.name, place, objection);
    Blend blend = method->blend ? method->blend(alpha, beta) : (Blend){.weight = {1, alpha, beta}};
    return is_usable(&blend) || fail(error, "the weights of %s are too large to compute with", place);
}

bool method_blend(const Method *method, const Merging *merging, Blend *blend)
{
    if (!method->blend)
        return method->shortcut(merging, blend);
    *blend = method->blend(merging->alpha, merging->beta);
    return true;
}
