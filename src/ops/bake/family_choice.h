/* A LoRA's names and shapes may fit several families. This settles which one a job takes it for. */
#pragma once

#include "lora/naming.h"
#include "ops/bake/stack.h"

/* The nth LoRA that an option names, as step_lora() has it, but in the family of any --family. */
const Lora *family_choice_open(Step *step, const char *option, size_t index, Error *error);

/* The LoRA in the model's family, where it can be for that. Refuses one of another family, naming both. */
const Lora *family_choice_by_model(const Lora *lora, const Model *model, Step *step, Error *error);

/* How a job names its output's modules. */
typedef struct {
    const NamingKind *naming; /* NULL for the first LoRA's own */
    bool regroups;            /* false if each module stays as it is */
} OutputNames;

/* Places all of a stack in one family, and gives the step its blocks. `base` may be NULL. Fails, asking for
 * --family, if several remain in which the names, --blocks or --rule would give different results. */
bool family_choice_settle(Stack *stack, const Model *base, OutputNames names, Step *step, Error *error);
