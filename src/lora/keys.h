/* A LoRA tensor's name is a prefix, the path of a layer, and a suffix. This file knows the suffixes. */
#pragma once

#include "lora/module.h"

typedef struct {
    const Tensor *tensor;
    size_t length; /* of the module's name, at the start of the tensor's */
    Role role;
    LoraType type; /* what the suffix implies; LORA_UNKNOWN for those that several types have */
    Spelling spelling;
} LoraKey;

/* These change a layer's `scale` or `modulation`, rather than its `weight`. */
#define SCALE_DIFF ".scale.diff"
#define MODULATION_DIFF ".diff_m"

bool lora_whole_ends_with(const LoraModule *module, const char *suffix);

/* Whether its factors have an adapter's name after their suffixes, as in DiffSynth's
 * ".lora_A.default.weight". */
bool lora_has_default_adapter(const LoraModule *module);

/* NULL for a role that has no suffix of the type's own. */
const char *lora_lycoris_suffix(LoraType type, Role role);

/* False for a tensor that cannot be a module's. */
bool lora_key_parse(const Tensor *tensor, LoraKey *key);

/* In place: dots become underscores, as kohya writes paths. */
char *lora_flatten(char *path);

/* Whether the name starts with "lora_unet_" or the like, and so has underscores for dots. */
bool lora_name_is_flat(const char *name);
