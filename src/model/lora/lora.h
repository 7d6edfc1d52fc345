/* A LoRA file as its modules, whatever tool named them. Everything lives in the file's arena. */
#pragma once

#include "format/tensor_file.h"
#include "model/blocks.h"
#include "model/lora/module.h"

/* Where PEFT's settings may be: in diffusers' metadata, in a file beside the LoRA, or in sdbench's copy of
 * that file. The copy has a key of its own, since diffusers would misread it. */
#define PEFT_METADATA_KEY "lora_adapter_metadata"
#define PEFT_CONFIG_NAME "adapter_config.json"
#define PEFT_CONFIG_KEY "sdbench_adapter_config"

/* Whether PEFT would look for a file of this name. */
bool peft_names_file(const char *path);

/* What one of the file's tensors is to the LoRA. */
typedef struct {
    const LoraModule *module; /* NULL for one outside the modules, such as an embedding */
    Role role;
} LoraMember;

typedef struct {
    const TensorFile *file;
    LoraModule *modules; /* sorted by name */
    size_t count;
    LoraMember *members; /* one for each of the file's tensors */
    const char **spelt;  /* each module's name, with any index replaced by the layer that it counts */
    Family family;
    FamilySet possible; /* that it may be for, if its own is only the likeliest */
    Blocks blocks;
    const char *naming;                   /* the tool whose names it has */
    bool indexed;                         /* it has names like "unet:12" */
    const char *peft_settings, *peft_key; /* PEFT's JSON or NULL, and the metadata key that can hold it */
} Lora;

/* Reads the header's names and the scalar tensors. `lora` receives NULL if the file is no LoRA. A damaged
 * module is no failure: it gets a `problem`, and the file a warning. */
bool lora_read(TensorFile *file, const Lora **lora, Error *error);

/* The same LoRA, placed in another of its possible families. NULL when memory runs out. */
const Lora *lora_in_family(const Lora *lora, Family family, Arena *arena);

/* Whether PEFT wrote it, and so kept its alpha in a config. */
bool lora_expects_peft_config(const Lora *lora);

/* Fails, naming the first damaged module, if there is one. */
bool lora_check(const Lora *lora, Error *error);
