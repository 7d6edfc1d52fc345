/* A LoRA tensor's name is a prefix, the path of a layer, and a suffix. This file knows the two ends. */
#pragma once

#include "model/lora/module.h"

typedef struct {
    const Tensor *tensor;
    size_t length; /* of the module's name, at the start of the tensor's */
    Role role;
    LoraType type; /* what the suffix implies; LORA_UNKNOWN for those that several types have */
    Spelling spelling;
} LoraKey;

/* False for a tensor that cannot be a module's. */
bool lora_key_parse(const Tensor *tensor, LoraKey *key);

typedef struct {
    const char *text, *tool;
    unsigned components;
    FamilySet families;
} LoraPrefix;

/* Never NULL: the last prefix is empty. `path` receives the rest of the name. */
const LoraPrefix *lora_prefix_find(const char *name, const char **path);

/* In place: dots become underscores, as kohya writes paths. */
char *lora_flatten(char *path);

/* Whether the name starts with "lora_unet_" or the like, and so has underscores for dots. */
bool lora_name_is_flat(const char *name);
