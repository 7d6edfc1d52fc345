/* Finding the tensors of a checkpoint that a LoRA's modules change. */
#pragma once

#include "ops/lora/patch.h"
#include "ops/plan.h"

typedef struct {
    const Entry *entry; /* NULL for a module that has none */
    Portion portion;
} Target;

typedef struct {
    const Model *model;
    const Lora *lora; /* placed in the model's family */
    Target *targets;  /* for each module */
    size_t matched;
} Matching;

/* Refuses a LoRA of another family or without a match, naming both families, and warns of unmatched modules.
 */
bool match_lora(Matching *matching, const Model *model, const Lora *lora, Plan *plan, Error *error);

/* The patch of a matched module, at its place in its target. */
bool match_patch(const Matching *matching, size_t module, double factor, Patch *patch, Error *error);

/* An empty layer shaped like a tensor. */
Layer layer_like(const Tensor *tensor);

/* Opens the checkpoint of --base. */
const Model *match_open_base(const Settings *settings, Plan *plan, Error *error);

#define BASE_OPTION(about)                                                                                   \
    {                                                                                                        \
        .name = "base", .type = OPTION_MODEL, .flags = OPTION_STORED, .value_name = "MODEL", .help = (about) \
    }
