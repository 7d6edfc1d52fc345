/* How certain training left each of a LoRA's values: the variance is 1 / (ess (h + weight decay)). */
#pragma once

#include "ops/step.h"

extern const Option posterior_options[];

/* Of one of the LoRA's tensors. */
typedef struct {
    const TensorFile *file;
    const Tensor *hessian; /* NULL if nothing is known of it */
    uint64_t first, count; /* of its values in there */
    double ess, weight_decay;
} Precision;

bool posterior_is_given(const Settings *settings);

/* The option that names its file. */
const char *posterior_option(const Settings *settings);

/* One for each of the LoRA's tensors, in the arena. `file` is the optimizer's, or with --hessian the
 * Hessian's. */
const Precision *posterior_match(const Lora *lora, const TensorFile *file, const Settings *settings,
                                 Arena *arena, Allowed allowed, Error *error);

/* The same, with the file that is an input of the step. */
const Precision *posterior_open(const Lora *lora, Step *step, Error *error);

/* These deliver F32: magnitudes that are lowest where the variance is highest; standard deviations;
 * normal noise of those. */
const Node *posterior_scores(Graph *graph, const Precision *precision);
const Node *posterior_deviations(Graph *graph, const Precision *precision);
const Node *posterior_noise(Graph *graph, const Precision *precision, uint64_t key);
