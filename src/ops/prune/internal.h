/* What the files of this folder share: the report on zeros and error, and PST checkpoints. */
#pragma once

#include "ops/analysis.h"
#include "ops/bake/module_delta.h"
#include "ops/prune/mask.h"
#include "ops/step.h"

typedef struct {
    uint64_t values, zeros;
    double squares, lost; /* sums of squares: of what was there, and of the difference */
} PruneStats;

/* The last is for what lies in no block. */
typedef struct {
    PruneStats blocks[MAX_BLOCKS + 1];
} BlockPruneStats;

PruneStats *prune_stats_of(BlockPruneStats *by_block, int block);
void prune_stats_add(PruneStats *sum, PruneStats more);

/* `of_what` says what the error is relative to. */
void prune_stats_report(const BlockPruneStats *by_block, const Blocks *blocks, const char *of_what,
                        Lines *notes, cJSON *findings);

/* Reports how far the written LoRA's Δ is from the input's. It is for the step's output, whose tensors
 * have the names and shapes that they had. */
void prune_error_request(const Lora *lora, Step *step);

/* What parameter-efficient sparse training keeps beside a weight. */
typedef struct {
    LoraModule update; /* U V */
    TensorDelta tensor_delta;
    const Tensor *scores[4]; /* A, B, R and C */
    double alphas[2];
} Pst;

/* `*pst` is NULL for a weight without such tensors. Fails if only some are there, or their shapes do not fit.
 */
bool pst_find(const Model *model, const ModelTensor *weight, const Settings *settings, Arena *arena,
              Pst **pst, Error *error);

/* Whether a tensor is one of the six that go into a weight. */
bool pst_is_folded(const Model *model, const char *key);

/* M.bias for such a layer's M.module.bias, and else the key itself.  */
const char *pst_plain_name(const Model *model, const char *key, Arena *arena);

/* Fits MaskArgs whose context is the Pst. */
Matrix pst_scores(const void *context, Algebra *algebra, View value);
