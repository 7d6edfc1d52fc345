/* The state that the parts of merge's planning share. Private to this folder. */
#pragma once

#include "ops/merge/inputs.h"
#include "ops/merge/methods.h"
#include "ops/operation.h"

typedef struct {
    const Settings *settings;
    Plan *plan;
    const Model *models[MAX_TERMS];
    int count;
    const Model *vae; /* supplies the whole VAE; NULL to blend it */
    bool clip, prune;
    const int *block_of; /* for each of A's entries */
    Blend blends[MAX_BLOCKS];
    const Stage *stages[MAX_BLOCKS];
    bool widened;      /* the output's first convolution has more channels than A's */
    bool gained_parts; /* the output has a text encoder or VAE that A lacks */
} Merger;

/* tensors.c: decides the fate of every tensor. */
bool merger_add_tensors(Merger *merger, Error *error);

/* flows.c: adds one output tensor. A copy has the dtype that --dtype makes of `kept`. */
bool merger_add_copy(Merger *merger, const char *name, const Model *from, const Tensor *tensor, Dtype kept,
                     Error *error);
bool merger_add_blend(Merger *merger, const Entry *const *entries, int block, Error *error);
bool merger_add_position_ids(Merger *merger, const Model *from, const Entry *entry, Error *error);

/* vae.c: follows --vae. */
bool merger_choose_vae(Merger *merger, Error *error);
bool merger_add_vae(Merger *merger, Error *error);

/* markers.c */
bool merger_compare_markers(const Merger *merger, Error *error);
