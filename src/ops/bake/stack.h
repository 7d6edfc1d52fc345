/* Several LoRAs, each with its strength and block weights. */
#pragma once

#include "ops/step.h"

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
    const double *weights; /* for the step's blocks */
} Stacked;

typedef struct {
    Stacked *items;
    size_t count;
} Stack;

/* Takes the operands from number `first_lora` on, counted from 1; or with 0, those of --lora. */
bool stack_open(Stack *stack, Step *step, size_t first_lora, Error *error);

/* Once the step has its blocks, and the LoRAs their family. */
bool stack_weigh(Stack *stack, Step *step, Error *error);

/* A module's block among the step's. */
int stack_block(const Step *step, const Lora *lora, const LoraModule *module);

double stack_factor(const Stacked *stacked, const Step *step, int block, Part part);
