/* From a stack of LoRAs to the one that is written in their place. */
#pragma once

#include "model/lora/naming.h"
#include "ops/lora/stack.h"
#include "ops/rewrite/ranks.h"

typedef struct {
    bool stacked;             /* the operands are a stack, with its options; else there is one LoRA */
    const NamingKind *naming; /* NULL for the first LoRA's own */
    Ranks ranks;
} Arrangement;

bool arrange(const Arrangement *arrangement, const Settings *settings, Plan *plan, Error *error);
