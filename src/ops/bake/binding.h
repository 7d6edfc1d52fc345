/* Finding the tensors of a checkpoint that a LoRA's modules change. */
#pragma once

#include "ops/bake/module_delta.h"
#include "ops/step.h"

typedef struct {
    const ModelTensor *entry; /* NULL for a module that has none */
    FusedPart fused_part;
} ModuleTarget;

typedef struct {
    const Model *model;
    const Lora *lora;      /* placed in the model's family */
    ModuleTarget *targets; /* for each module */
    size_t matched;
} LoraBinding;

/* Refuses a LoRA of another family or without a match, naming both families. */
bool binding_init(LoraBinding *binding, const Model *model, const Lora *lora, Step *step, Error *error);

/* The delta of a matched module, at its place in its target. */
bool binding_delta(const LoraBinding *binding, size_t module, double factor, ModuleDelta *delta,
                   Error *error);

/* The checkpoint of --base, which is given. */
const Model *binding_base(const Step *step, Error *error);

#define BASE_OPTION(about)                                                                                   \
    {                                                                                                        \
        .name = "base", .type = OPTION_MODEL, .flags = OPTION_STORED, .value_name = "MODEL", .help = (about) \
    }
