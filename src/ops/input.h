/* Opening an input that has to be of one kind. Both take what plan_open_input() takes. */
#pragma once

#include "ops/plan.h"

const Lora *input_open_lora(Plan *plan, const char *path, const char *option, Error *error);

/* Any model whose weights can be read, but no LoRA. `advice` ends the sentence "PATH is a LoRA, ". */
const Model *input_open_checkpoint(Plan *plan, const char *path, const char *option, const char *advice,
                                   Error *error);
