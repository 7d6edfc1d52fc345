/* The models picked as A, B and C, and the blocks that they have. */
#pragma once

#include "model/model.h"

enum {
    PICK_COUNT = 3
};

typedef struct {
    char *path; /* NULL if nothing is picked */
    FamilySet families;
    Dtype dtype;
    uint64_t size;
} Pick;

typedef struct {
    Pick slots[PICK_COUNT];
    Blocks blocks;    /* SD1's until A is picked */
    unsigned version; /* goes up with every change */
} Picks;

void picks_init(Picks *picks);
void picks_free(Picks *picks);

/* Reads the header. A NULL path empties the slot. */
bool picks_set(Picks *picks, int slot, const char *path, Error *error);
void picks_swap(Picks *picks, int first, int second);

/* While there is no A, the blocks can be those of a family, or those that some weights are for. */
void picks_suit_family(Picks *picks, Family family);
void picks_suit_weights(Picks *picks, const char *weights);
