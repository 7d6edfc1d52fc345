/* From a stack of LoRAs to the one that is written in their place. */
#pragma once

#include "model/lora/naming.h"
#include "ops/lora/stack.h"
#include "ops/rewrite/ranks.h"

typedef struct {
    Stack stack;              /* without weights where the operation has none */
    const NamingKind *naming; /* NULL for the first LoRA's own */
    Ranks ranks;
} Arrangement;

/* Opens the operands and gives the plan their family's blocks. Without the stack's options each has
 * strength 1. */
bool arrange_open(Arrangement *arrangement, const Settings *settings, Plan *plan, Error *error);

/* Plans the output. */
bool arrange_write(const Arrangement *arrangement, const Settings *settings, Plan *plan, Error *error);
