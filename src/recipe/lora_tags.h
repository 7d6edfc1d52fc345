/* A stack of LoRAs, from how people give it to how it is planned and stored. */
#pragma once

#include "recipe/recipe.h"

/* Replaces prompt tags by the files that they name, and gives each LoRA one strength and one list of block
 * weights, in order. Does nothing for an operation without a stack. Tags are sought beside the first
 * operand too, and beside `model`, the file that it starts from. */
bool expand_lora_tags(const Operation *operation, Settings *settings, const char *model, Lines *warnings,
                      Error *error);
