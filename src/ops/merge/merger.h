/* The state that the parts of merge's planning share. Operations that rewrite one model use it too. */
#pragma once

#include "ops/lora/bake.h"
#include "ops/merge/inputs.h"
#include "ops/merge/mix.h"
#include "ops/operation.h"

typedef struct Merger {
    const Settings *settings;
    Plan *plan;
    const Model *models[MAX_TERMS];
    int count;
    const Model *vae; /* supplies the whole VAE; NULL to blend it */
    Mix mix;          /* with one model, only its `prune` */
    bool networks_only;
    const int *block_of;         /* for each of A's entries */
    struct Alignment *alignment; /* NULL without --rebasin */
    Bake bake;                   /* the LoRAs, matched to A */
    /* With one model, optional: may add a tensor in its own way, or leave it out, and then says that it has.
     */
    bool (*take)(struct Merger *merger, const Entry *entry, bool *taken, Error *error);
    size_t rule_uses[MAX_RULES];
    bool widened;      /* the output's first convolution has more channels than A's */
    bool gained_parts; /* the output has a text encoder or VAE that A lacks */
} Merger;

/* tensors.c: decides the fate of every tensor, of the one model or of several. */
bool merger_fill_sink(Merger *merger, Error *error);

/* flows.c: adds one output tensor. A copy has the dtype that --dtype makes of `kept`. */
bool merger_add_copy(Merger *merger, const char *name, const Model *from, const Entry *entry, Dtype kept,
                     Error *error);
bool merger_add_blend(Merger *merger, const Entry *const *entries, int block, Error *error);
bool merger_add_position_ids(Merger *merger, const Model *from, const Entry *entry, Error *error);

/* vae.c: an operation that has --vae chooses before merger_fill_sink(), which adds what was chosen. */
bool merger_choose_vae(Merger *merger, Error *error);
bool merger_add_vae(Merger *merger, Error *error);

/* markers.c */
bool merger_compare_markers(const Merger *merger, Error *error);

/* rebasin.c. A tensor in a group has no window. A group is aligned only if the reading of some source of it
 * is noted. */
bool merger_plan_rebasin(Merger *merger, Error *error);
Source merger_source(const Merger *merger, int input, const Entry *entry, Window window);
void merger_note_reading(const Merger *merger, int input, const Entry *entry);
