/* A LoRA file as its modules, whatever tool named them. Everything lives in the file's arena. */
#pragma once

#include "format/tensor_file.h"
#include "model/blocks.h"
#include "model/lora/module.h"

#define PEFT_METADATA_KEY "lora_adapter_metadata"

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
    Family family;
    Blocks blocks;
    const char *naming;        /* the tool whose names it has */
    const char *peft_settings; /* the JSON that gave modules their alpha, or NULL */
} Lora;

/* Reads the header's names and the scalar tensors. `lora` receives NULL if the file is no LoRA. A damaged
 * module is no failure: it gets a `problem`, and the file a warning. */
bool lora_read(TensorFile *file, const Lora **lora, Error *error);

/* Fails, naming the first damaged module, if there is one. */
bool lora_check(const Lora *lora, Error *error);
