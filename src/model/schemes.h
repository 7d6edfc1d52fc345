/* Weights that were stored before a model's family was known keep their meaning. So besides its own blocks, a
 * model may have those that it was once given. */
#pragma once

#include "model/model.h"

/* As model_blocks(), for a scheme that the model has. */
void model_blocks_in(const Model *model, Family family, BlockScheme scheme, Blocks *blocks, int *assigned);

/* These complete choices that have the own blocks. */
void model_other_blocks(const Model *model, BlockChoices *choices);
void lora_other_blocks(const Lora *lora, BlockChoices *choices);

/* The LoRA itself, or a copy whose modules follow the scheme's blocks. */
const Lora *lora_in_scheme(const Lora *lora, BlockScheme scheme, Arena *arena);
