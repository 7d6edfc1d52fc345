/* Writing a LoRA with the same tensors, some of them multiplied. */
#pragma once

#include "ops/lora/header.h"
#include "ops/lora/scaling.h"

typedef struct Rescaler {
    const Settings *settings;
    Plan *plan;
    const Lora *lora;
    bool by_alpha;
    Scaling *scalings; /* this and the next have one for each module */
    WrittenModule *written;
    double strongest;      /* of the modules' factors */
    double worst_rounding; /* of an alpha */
    bool loses_precision, rounds_to_fp8;
    /* Optional: may give a tensor's flow more sources, and its route stages, in place of a copy. */
    bool (*alter)(struct Rescaler *rescaler, const Tensor *tensor, Flow *flow, Error *error);
    Fate altered;
} Rescaler;

/* Opens the first operand, and gives the plan its blocks and its sink. */
bool rescaler_open(Rescaler *rescaler, const Settings *settings, Plan *plan, Error *error);

/* Once each module has its scaling. */
bool rescaler_write(Rescaler *rescaler, Error *error);
