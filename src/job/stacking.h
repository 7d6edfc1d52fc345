/* A stack of LoRAs, from how people give it to how it is planned and stored. */
#pragma once

#include "job/recipe.h"

/* Replaces prompt tags by the files that they name, and gives each LoRA one strength and one list of block
 * weights, in order. Does nothing for an operation without a stack. */
bool stacking_settle(Recipe *recipe, Lines *warnings, Error *error);
