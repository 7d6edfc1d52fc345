/* The state that the parts of building a merge or a mix share. */
#pragma once

#include "graph/leaves.h"
#include "ops/copy.h"
#include "ops/merge/inputs.h"
#include "ops/merge/merge_settings.h"
#include "ops/merge/mix.h"
#include "ops/merge/vae.h"

enum {
    MAX_MERGE_INPUTS = MAX_MIXED + 1
};

typedef struct MergeBuilder {
    Step *step;
    const Model *models[MAX_MERGE_INPUTS]; /* the operands, of which the first is A, and then a mix's base */
    int count;
    Family family;
    const MixSettings *mix; /* NULL for a merge, which has `merge` instead */
    const Model *vae;       /* supplies the whole VAE; NULL to blend it */
    int sampled_like;       /* the input that supplies the markers and the noise schedule; -1 if all agree */
    MergeSettings merge;
    bool networks_only;
    const int *block_of[MAX_MERGE_INPUTS]; /* see builder_block() */
    bool leads[MAX_MERGE_INPUTS];          /* the output has a tensor that no earlier input has */
    struct Alignment *alignment;           /* NULL without --rebasin */
    RuleUses rule_uses;
} MergeBuilder;

/* builder.c. First the models are taken and their blocks found, and once the weights are known, the rest is
 * built. */
bool builder_take_models(MergeBuilder *builder, Error *error);
bool builder_build(MergeBuilder *builder, Error *error);

/* The block, among A's, that an input's tensor follows. */
int builder_block(MergeBuilder *builder, int input, const ModelTensor *entry);

/* Fills in each input's entry for a key, or NULL, and tells whether all have one. */
bool builder_match(const MergeBuilder *builder, const char *key, const ModelTensor **entries);

/* How much of each input goes into a tensor. False if the inputs that have it are not enough to blend it. */
bool builder_shares(const MergeBuilder *builder, const ModelTensor *const *entries, int block,
                    double *shares);

/* tensors.c: decides what happens to every tensor. */
bool builder_add_tensors(MergeBuilder *builder, Error *error);

/* blend.c: adds one tensor, under the name and in the dtype that input `first` has for it. */
bool builder_add_blend(MergeBuilder *builder, const ModelTensor *const *entries, int first, int block,
                       Error *error);

/* sampling.c: chooses `sampled_like` and the config, before the tensors are added. */
bool builder_choose_sampling(MergeBuilder *builder, Error *error);

/* coverage.c: after the tensors are added. */
bool builder_check_coverage(MergeBuilder *builder, Error *error);

/* variants.c: likewise. */
bool builder_check_variants(MergeBuilder *builder, Error *error);

/* rebasin.c. builder_value() gives an input's tensor in A's order. A group of units is aligned only if the
 * reading of one of its tensors is noted. */
bool builder_plan_rebasin(MergeBuilder *builder, Error *error);
const Node *builder_value(const MergeBuilder *builder, int input, const ModelTensor *entry);
void builder_note_reading(const MergeBuilder *builder, int input, const ModelTensor *entry);
