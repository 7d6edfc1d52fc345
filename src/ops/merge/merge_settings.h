/* A merge, as far as the result's values go. */
#pragma once

#include "model/model.h"
#include "ops/merge/methods.h"
#include "ops/settings.h"
#include "weights/rules.h"

enum {
    VAE_BLENDED = -1,
    VAE_FROM_ELSEWHERE = -2
};

/* Which of a tensor's names the rules' texts are sought in. */
typedef enum {
    RULES_SEE_KEYS,
    RULES_SEE_STORED_NAMES,
    RULES_SEE_BOTH
} RuleNames;

typedef struct {
    const char *items[3]; /* ends with NULL */
} RuledNames;

/* A plain value. */
typedef struct {
    const Method *method;
    double alpha[MAX_BLOCKS], beta[MAX_BLOCKS];
    Rules rules;
    RuleNames rule_names;
    uint64_t seed;
    int vae; /* the input that supplies it, or one of the above */
    bool clip;
} MergeSettings;

/* The options that MergeSettings is made from. */
extern const Option merge_options[];

/* From those settings and resolved weights. Fails where the method is undefined. */
bool merge_settings_init(MergeSettings *merge, const Settings *settings, const Blocks *blocks,
                         const double *alpha, const double *beta, Error *error);

/* Chooses `rule_names` for the first input, and notes which texts its names hold. */
void merge_settings_read_names(MergeSettings *merge, const Model *model, RuleUses *uses);

RuledNames merge_ruled_names(const MergeSettings *merge, const ModelTensor *entry);

/* For `count` values of a tensor. */
MethodArgs merge_method_args(const MergeSettings *merge, const ModelTensor *entry, int block, uint64_t count);

/* How much of each input goes into a tensor. The result says whether that is exact, as it is where linear. */
bool merge_shares(const MergeSettings *merge, const ModelTensor *entry, int block, Blend *shares);
