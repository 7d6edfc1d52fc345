/* A LoRA file as its modules, whatever tool named them. Everything lives in the file's arena. */
#pragma once

#include "family/blocks.h"
#include "format/metadata.h"
#include "format/tensor_file.h"
#include "lora/module.h"
#include "lora/prefixes.h"

#define PEFT_CONFIG_NAME "adapter_config.json"

/* Whether PEFT would look for a file of this name. */
bool peft_names_file(const char *path);

/* What one of the file's tensors is to the LoRA. */
typedef struct {
    const LoraModule *module; /* NULL for one outside the modules, such as an embedding */
    Role role;
} LoraMember;

/* A module's name, with the layer that an index or a suffix stands for, and cut in two. */
typedef struct {
    const char *name;
    const LoraPrefix *prefix;
    LayerPath layer;
} ModulePath;

typedef struct {
    const TensorFile *file;
    LoraModule *modules; /* sorted by name */
    size_t count;
    LoraMember *members;  /* one for each of the file's tensors */
    ModulePath *paths;    /* this and the next have one for each module */
    ModelTensor *entries; /* the checkpoint's tensor, as far as it is known */
    Family family;        /* that the modules are placed in: the likeliest of the possible ones */
    FamilySet possible;   /* by names, shapes and metadata */
    FamilySet fitting;    /* the same, with those against which only the metadata speaks */
    Blocks blocks;
    const char *naming;                   /* the tool whose names it has */
    bool indexed;                         /* it has names like "unet:12" */
    const char *peft_settings, *peft_key; /* PEFT's JSON or NULL, and the metadata key that can hold it */
    const char *alpha_key;                /* the metadata key that some module's alpha is from, or NULL */
} Lora;

/* Reads the header's names and the scalar tensors. NULL if the file is no LoRA. A damaged
 * module is no failure: it gets a `problem`, and the file a warning. */
const Lora *lora_read(TensorFile *file);

/* The same LoRA, once it is known to be for one of these families. */
const Lora *lora_among(const Lora *lora, FamilySet families, Arena *arena);

/* The same LoRA and targets, with the blocks that it would have if it were another family's. FAMILY_UNKNOWN's
 * are the numbered layers of the modules' own names. */
Lora *lora_with_blocks(const Lora *lora, Family family, Arena *arena);

/* The module that best shows the file's naming: one of the denoiser's, with a prefix if any has one. */
const LoraModule *lora_typical_module(const Lora *lora);

/* Whether a module changes a tensor that is no layer's weight, such as a modulation table. */
bool lora_changes_table(const Lora *lora, const LoraModule *module);

/* Whether PEFT wrote it, and so kept its alpha in a config. */
bool lora_expects_peft_config(const Lora *lora);

/* Whether a tensor that is not understood seems to change the model. An embedding, a step counter and the
 * alpha of a module that is not there do not. */
bool lora_tensor_is_unread(const Lora *lora, const Tensor *tensor);
