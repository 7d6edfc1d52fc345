/* How a written LoRA names its modules. */
#pragma once

#include "family/old_map.h"
#include "lora/lora.h"

typedef enum {
    NAMING_KOHYA,
    NAMING_DIFFUSERS,
    NAMING_COMFY
} NamingKind;

enum {
    NAMING_PLACES = 5
};

typedef struct {
    NamingKind kind;
    Family family;
    char prefixes[NAMING_PLACES][48]; /* for the denoiser, three text encoders and the VAE */
    bool native;                      /* the denoiser's paths are the checkpoint's, with its fused layers */
    const char *up, *down;            /* suffixes */
    bool has_alpha;
} Naming;

Naming naming_standard(NamingKind kind, Family family);
const char *naming_label(NamingKind kind);

/* The one that a LoRA has. False, with the nearest standard one, if its names stand for nothing without
 * settings or fixed ranks. */
bool naming_learn(const Lora *lora, Naming *naming);

/* The module for a checkpoint's weight. Where the naming splits a fused layer there is one for each
 * `part_index`, counted from 0. */
bool naming_module(const Naming *naming, const char *key, int part_index, OldMappedName *module);
