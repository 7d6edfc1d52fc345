/* What the table of methods is made of. Private to this folder. */
#pragma once

#include "ops/merge/methods.h"

static inline const Merging *merging_of(const Stage *stage)
{
    return &((const MethodStage *)stage)->of;
}

/* blends.c */
Blend blend_weighted_sum(double alpha, double beta);
Blend blend_add_difference(double alpha, double beta);
Blend blend_weighted_subtraction(double alpha, double beta);
const char *object_to_product_of_one(double alpha, double beta);
Blend blend_sum_twice(double alpha, double beta);
Blend blend_triple_sum(double alpha, double beta);
bool a_at_zero(const Merging *merging, Blend *blend);
bool a_or_b_at_the_ends(const Merging *merging, Blend *blend);
bool tensor_sum_shortcut(const Merging *merging, Blend *blend);
bool multiply_shortcut(const Merging *merging, Blend *blend);
bool difference_without_beta(const Merging *merging, Blend *blend);
bool ties_shortcut(const Merging *merging, Blend *blend);
bool crossover_shortcut(const Merging *merging, Blend *blend);
const char *object_to_alpha_outside(double alpha, double beta);
const char *object_to_dropping_all(double alpha, double beta);

/* elementwise.c */
extern const Stage stage_tensor_sum, stage_euclidean, stage_multiply, stage_similarity, stage_slerp,
    stage_train, stage_perpendicular, stage_dare;
Blend slerp_blend(double alpha, const Distances *sums);
Blend perpendicular_blend(double alpha, const Distances *sums);

/* Runs a formula on the chunk's three sources, with the stage's alpha and beta. */
bool method_run_formula(const Stage *stage, const Chunk *chunk, Formula formula, Error *error);

/* ranking.c */
extern const Stage stage_ties, stage_top_k, stage_crossover;
