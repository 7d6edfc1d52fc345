/* How a written LoRA names its modules. */
#pragma once

#include "lora/lora.h"

typedef enum {
    NAMING_KOHYA,
    NAMING_DIFFUSERS,
    NAMING_COMFY
} NamingKind;

enum {
    NAMING_PLACES = 8, /* as many as a family may have components */
    NAMING_PREFIX_BYTES = 96
};

typedef struct {
    NamingKind kind;
    Family family;
    char prefixes[NAMING_PLACES][NAMING_PREFIX_BYTES]; /* for each of the family's components */
    bool native;           /* the denoiser's paths are the checkpoint's, with its fused layers */
    const char *up, *down; /* suffixes */
    bool has_alpha;
} Naming;

Naming naming_standard(NamingKind kind, Family family);
const char *naming_label(NamingKind kind);

/* The one that a LoRA has. False, with the nearest standard one, if its names stand for nothing without
 * settings or fixed ranks, or if it is `joined` by others and has its rows in an order of its own. */
bool naming_learn(const Lora *lora, bool joined, Naming *naming);

/* The module for a checkpoint's weight. Where the naming splits a fused layer there is one for each
 * `nth`, counted from 0. */
bool naming_module(const Naming *naming, const char *key, int nth, MappedName *module);
