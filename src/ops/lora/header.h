/* What every LoRA that sdbench writes says about itself. */
#pragma once

#include "ops/plan.h"

/* A written module, as the metadata sums them up. */
typedef struct {
    uint64_t rank; /* 0 for one that is left out or has none */
    double alpha;  /* that gives its scale when divided by the rank */
    bool kernel;
} WrittenModule;

/* Sets the true rank and alpha, and asks for fresh hashes. False when memory runs out. */
bool lora_describe_output(Sink *sink, const WrittenModule *modules, size_t count, bool modelspec_hash);

/* Keeps, through any edit, the metadata without which the modules would mean something else. */
bool lora_keep_essentials(Sink *sink, const Lora *lora);

/* An output that is named for PEFT to load gets the config beside it. */
bool lora_copy_peft_config(Plan *plan, const Lora *lora, Error *error);
