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
    Blocks *blocks; /* by Family, for those that it fits */
} Pick;

typedef struct {
    Pick slots[PICK_COUNT];
    Blocks blocks;    /* SD1's until A is picked */
    unsigned version; /* goes up with every change */
} Picks;

/* Reads the header, on any thread. After a failure the pick is empty. */
bool pick_read(Pick *pick, const char *path, Error *error);
void pick_free(Pick *pick);

void picks_init(Picks *picks);
void picks_free(Picks *picks);

/* The pick gets what the slot had. An empty one empties the slot. */
void picks_exchange(Picks *picks, int slot, Pick *pick);

/* Reads on this thread, which is for start-up only. */
bool picks_read_now(Picks *picks, int slot, const char *path, Error *error);

/* While there is no A, the blocks can be those of a family, or those that some weights are for. */
void picks_suit_family(Picks *picks, Family family);
void picks_suit_weights(Picks *picks, const char *weights);
