/* Weight matching (Ainsworth, Hayase and Srinivasa, 2022) of one group of hidden units. */
#pragma once

#include "model/units.h"
#include "stream/write.h"

typedef struct {
    const Model *models[2]; /* the one that stays, and the one whose units move */
    UnitGroup groups[2];
    uint32_t *orders[MAX_ORDERS]; /* the unit that goes to each place */
    bool needed;                  /* the merge reads some of the second model's tensors */
    bool not_finite;              /* so the units stay where they are */
} Match;

/* Multiplications, as which progress is counted. */
uint64_t match_cost(const Match *match);
size_t match_bytes(const Match *match);
void match_estimate(const Match *match, Work *work);

/* Finds the orders of the highest summed inner products. */
bool match_units(Match *match, const Backend *backend, Lane *lane, Progress *progress, Error *error);
