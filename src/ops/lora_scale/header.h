/* What every LoRA that sdbench writes says about itself. */
#pragma once

#include "ops/step.h"

/* A written module, as the metadata sums them up. */
typedef struct {
    uint64_t rank; /* 0 for one that is left out or has none */
    double alpha;  /* that gives its scale when divided by the rank */
    bool kernel;
} WrittenModule;

/* Sets the true rank and alpha, and asks for fresh hashes.  */
void lora_describe_output(ModelNode *result, const WrittenModule *modules, size_t count, bool modelspec_hash);

/* Keeps, through any edit, the metadata without which the modules would mean something else, and PEFT's
 * config. */
void lora_keep_essentials(ModelNode *result, const Lora *lora);
