/* Finding the tensors of a checkpoint that a LoRA's modules change. */
#pragma once

#include "ops/bake/module_delta.h"
#include "ops/step.h"

/* A module that fuses several of the model's weights has a list of them. */
typedef struct ModuleTarget {
    const ModelTensor *entry; /* NULL for a module that has none */
    ModuleLayer layer;
    const struct ModuleTarget *next;
} ModuleTarget;

typedef struct {
    const Model *model;
    const Lora *lora;      /* placed in the model's family */
    ModuleTarget *targets; /* for each module */
    size_t matched;
} LoraBinding;

/* Refuses a LoRA without a match. It has been placed for the model, as family_choice.h does that. */
bool binding_init(LoraBinding *binding, const Model *model, const Lora *lora, Step *step, Error *error);

/* The same, but refuses nothing. */
void binding_match(LoraBinding *binding, const Model *model, const Lora *lora, Arena *arena);

/* Fails, naming both files and their families. */
bool binding_refuse(const Lora *lora, const Model *model, const char *reason, Error *error);

/* The delta of a matched module, at its place in one of its targets. */
bool binding_delta(const LoraBinding *binding, size_t module, const ModuleTarget *target, double factor,
                   ModuleDelta *delta, Error *error);

/* The same in `weight`, which receives the module's targets as one tensor, without any inputs that it lacks.
 */
bool binding_whole_delta(const LoraBinding *binding, size_t module, double factor, Graph *graph,
                         Tensor *weight, ModuleDelta *delta, Error *error);

/* The checkpoint of --base, which is given. */
const Model *binding_base(const Step *step, Error *error);

#define BASE_OPTION(about)                                                                                   \
    {                                                                                                        \
        .name = "base", .type = OPTION_MODEL, .flags = OPTION_STORED, .value_name = "MODEL", .help = (about) \
    }
