/* The steps of lora_read(). */
#pragma once

#include "lora/lora.h"

/* peft.c: gives the alpha of PEFT's settings, or else the header's, to the modules that have none. */
void lora_find_alphas(Lora *lora, TensorFile *file);

/* cloneofsimo.c: replaces names like "unet:12" by the diffusers names of the layers that they count. */
void lora_spell_indices(const Lora *lora, TensorFile *file, const char **names);

/* targets.c: finds the family, and each module's target and block. */
void lora_place_modules(Lora *lora, TensorFile *file);

/* detect.c: of the families that share an architecture, those that the modules point to. `names` are
 * theirs with any indices spelt out, and they are placed as in the first of `candidates`. */
FamilySet lora_narrow_families(const Lora *lora, const char *const *names, FamilySet candidates);
