/* How certain training left each of a LoRA's values: the variance is 1 / (ess (h + weight decay)). */
#pragma once

#include "ops/plan.h"

extern const Option posterior_options[];

/* Of one of the LoRA's tensors. */
typedef struct {
    const TensorFile *file;
    const Tensor *hessian; /* NULL if nothing is known of it */
    uint64_t first;        /* of its elements in there */
    double ess, weight_decay;
} Precision;

bool posterior_is_given(const Settings *settings);

/* The option that names its file. */
const char *posterior_option(const Settings *settings);

/* One for each of the LoRA's tensors, in the arena. `file` is the optimizer's, or with --hessian the
 * Hessian's. */
const Precision *posterior_match(const Lora *lora, const TensorFile *file, const Settings *settings,
                                 Arena *arena, Lines *warnings, Error *error);

/* The same, opening that file as an input of the plan. */
const Precision *posterior_open(const Lora *lora, const Settings *settings, Plan *plan, Error *error);

/* noise.c. These deliver F32: magnitudes that are lowest where the variance is highest; standard deviations;
 * normal noise of those. */
Source posterior_scores(const Precision *precision);
Source posterior_deviations(const Precision *precision);
Source posterior_noise(const Precision *precision, uint64_t key);
