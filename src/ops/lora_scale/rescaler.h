/* Writing a LoRA with the same tensors, some of them multiplied. */
#pragma once

#include "ops/bake/omissions.h"
#include "ops/bake/scaling.h"
#include "ops/lora_scale/header.h"

typedef struct Rescaler {
    Step *step;
    const Lora *lora;
    bool by_alpha;
    Scaling *scalings; /* this and the next have one for each module */
    WrittenModule *written;
    Omissions omissions;
    bool changes_alpha, rounds_to_fp8;
    /* Optional, for an operation that changes the factors themselves: for each of the LoRA's tensors NULL, or
     * the node that takes its place. */
    const Node **replacements;
    TensorAction replaced;
} Rescaler;

/* Takes the first operand, and gives the step its blocks and an empty result. */
bool rescaler_open(Rescaler *rescaler, Step *step, Error *error);

/* The factor that a module can take: its own, or 0 if it is damaged or not understood, which is noted. */
double rescaler_admit(Rescaler *rescaler, const LoraModule *module, double factor);

/* Once each module has its scaling. */
bool rescaler_write(Rescaler *rescaler, Error *error);
