/* The steps of lora_read(). Those that return bool fail only when memory runs out. */
#pragma once

#include "model/lora/lora.h"

/* peft.c: gives the alpha of PEFT's settings to the modules that have none of their own. */
bool lora_apply_peft(Lora *lora, TensorFile *file);

/* indexed.c: replaces names like "unet:12" by the diffusers names of the layers that they count. */
bool lora_spell_indices(const Lora *lora, TensorFile *file, const char **names);

/* targets.c: finds the family, and each module's target and block. */
bool lora_place_modules(Lora *lora, TensorFile *file);

/* evidence.c: of the families that share an architecture, those that the modules point to. `names` are
 * theirs with any indices spelt out, and they are placed as in the first of `candidates`. */
FamilySet lora_narrow_families(const Lora *lora, const char *const *names, FamilySet candidates);

/* warnings.c */
void lora_warn(const Lora *lora, TensorFile *file);
