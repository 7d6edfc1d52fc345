/* A step's blocks are its model's own, unless its weights or rules are written for others that the model has.
 * See model/schemes.h. */
#pragma once

#include "ops/step.h"
#include "weights/weights.h"

BlockScheme settings_choose_scheme(const Settings *settings, const BlockChoices *choices,
                                   const Presets *presets);

/* Whether there are weights other than a number, rules or sweeps, any of which may name blocks. */
bool settings_name_blocks(const Settings *settings);

/* Sets the step's blocks. `assigned` is as for model_blocks(). */
void step_choose_blocks(Step *step, const Model *model, Family family, int *assigned);

/* For a step that has its LoRAs' own blocks so far. */
BlockScheme step_choose_lora_scheme(Step *step, const Lora *lora);
