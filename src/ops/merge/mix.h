/* A merge, as far as the result's values go. The plan and the preview both start from it. */
#pragma once

#include "model/rules.h"
#include "ops/merge/methods.h"
#include "ops/settings.h"
#include "stream/source.h"

enum {
    VAE_BLENDED = -1,
    VAE_FROM_ELSEWHERE = -2
};

/* A plain value. */
typedef struct {
    const Method *method;
    double alpha[MAX_BLOCKS], beta[MAX_BLOCKS];
    Rules rules;
    uint64_t seed;
    int vae; /* the input that supplies it, or one of the above */
    bool clip, prune;
} Mix;

/* Those that the mix is made from. */
extern const Option merge_options[];

/* From those settings and resolved weights. Fails where the method is undefined. */
bool mix_init(Mix *mix, const Settings *settings, const Blocks *blocks, const double *alpha,
              const double *beta, Error *error);

/* For `count` elements of a tensor, which come from one source for each of the method's inputs. */
Merging mix_merging(const Mix *mix, const Entry *entry, int block, const Source *sources, uint64_t count);

/* Whether a block comes out the same from both. */
bool mix_same_in_block(const Mix *a, const Mix *b, int block);
