/* Checkpoints from parameter-efficient sparse training, which keep a layer's update and mask scores beside
 * its weight. */
#pragma once

#include "ops/lora/patch.h"
#include "ops/thin/mask.h"

typedef struct {
    LoraModule update; /* U V */
    Layer layer;
    const TensorFile *file;
    const Tensor *scores[4]; /* A, B, R and C */
    double alphas[2];
} Pst;

/* `*pst` is NULL for a weight without such tensors. Fails if only some are there, or their shapes do not fit.
 */
bool pst_find(const Model *model, const Entry *weight, const Settings *settings, Arena *arena, Pst **pst,
              Error *error);

/* Whether a tensor is one of the six that go into a weight. */
bool pst_is_folded(const Model *model, const char *key);

/* M.bias for such a layer's M.module.bias, and else the key itself. NULL when memory runs out. */
const char *pst_plain_name(const Model *model, const char *key, Arena *arena);

/* Fits a MaskStage whose context is the Pst. */
Matrix pst_scores(const MaskStage *stage, Algebra *algebra, View value);
