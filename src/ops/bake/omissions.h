/* The part of a LoRA that a job cannot use, and so refuses to go on without. */
#pragma once

#include "ops/bake/binding.h"

/* A zeroed one is empty. */
typedef struct {
    size_t count;
    char first[700]; /* the cause */
} Omissions;

void omissions_add(Omissions *omissions, const char *format, ...) PRINTF_LIKE(2);

/* Adds a module that is damaged or of a type that is not understood, and says whether it is one. */
bool omissions_add_unusable(Omissions *omissions, const LoraModule *module);

/* Adds a module without a target, unless the model may lack its layer. */
void omissions_add_unmatched(Omissions *omissions, const LoraBinding *binding, size_t module);

/* Adds the tensors that are not understood: those of a module, or with NULL those outside all. */
void omissions_add_unread(Omissions *omissions, const Lora *lora, const LoraModule *module);

/* Refuses, if there are any. --allow partial overrules that where `rest_remains`. `verb` is what cannot be
 * done to them: "baked in". */
bool omissions_refuse(const Omissions *omissions, const TensorFile *file, const char *verb, bool rest_remains,
                      Step *step, Error *error);

/* Whether a whole model may lack a layer: it lacks that whole network, or is a known variant without it.
 * `name` is the checkpoint's for it, or else a module's. */
bool model_may_lack(const Model *model, const char *name, Part part);
