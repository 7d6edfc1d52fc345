/* The steps of lora_read(). */
#pragma once

#include "lora/lora.h"

/* peft.c: gives the alpha of PEFT's settings, or else the header's, to the modules that have none. */
void lora_find_alphas(Lora *lora, TensorFile *file);

/* cloneofsimo.c: replaces names like "unet:12" by the diffusers names of the layers that they count. */
void lora_spell_indices(const Lora *lora, TensorFile *file, const char **names);

/* targets.c: finds the family, and each module's target and block. */
void lora_place_modules(Lora *lora, TensorFile *file);

/* The key of the module's layer, if the family lists it. */
bool module_path_to_key(const ModulePath *path, Family family, MappedName *mapped);

/* detect.c: sets `fitting` and `possible` from the modules' paths and shapes, and the metadata. */
void lora_detect_families(Lora *lora);
