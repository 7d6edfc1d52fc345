/* Several LoRAs, each with its strength and block weights. */
#pragma once

#include "ops/plan.h"

enum {
    MAX_STACK = 256
};

/* The rows of stack_options. Each is given once for each LoRA. */
enum {
    STACK_STRENGTH,
    STACK_BLOCKS,
    STACK_TEXT_STRENGTH,
    STACK_OPTION_COUNT
};

/* For an operation whose LoRAs are operands, the second alone. */
extern const Option lora_option[], stack_options[STACK_OPTION_COUNT + 1];

/* Removes the options of both tables. */
void stack_unset(Settings *settings);

typedef struct {
    const Lora *lora;
    double strength, text_strength;
    const double *weights; /* for the plan's blocks */
} Stacked;

typedef struct {
    Stacked *items;
    size_t count;
} Stack;

/* Opens the operands from number `first_lora` on, counted from 1; or with 0, those of --lora. */
bool stack_open(Stack *stack, const Settings *settings, Plan *plan, size_t first_lora, Error *error);

/* Once the plan has its blocks, and the LoRAs their family. */
bool stack_weigh(Stack *stack, const Settings *settings, Plan *plan, Error *error);

/* A module's block among the plan's. */
int stack_block(const Plan *plan, const Lora *lora, const LoraModule *module);

double stack_factor(const Stacked *stacked, const Plan *plan, int block, Part part);
