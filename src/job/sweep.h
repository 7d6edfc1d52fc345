/* --sweep NAME=VALUES: one recipe as many that differ in one value. */
#pragma once

#include "job/recipe.h"

#define SWEEP_PLACE "{}"
#define SWEEP_EACH_BLOCK "each"

enum {
    MAX_SWEEP = 256
};

/* A zeroed Sweep is empty. */
typedef struct {
    Recipe *variants;    /* each with its own output, and no sweep */
    const char **labels; /* what stands in its name */
    size_t count;
    Arena arena;
} Sweep;

/* `plan` lends the inputs, where the blocks have to be known, and gets any warnings. Call sweep_free()
 * whatever the result. */
bool sweep_expand(const Recipe *recipe, Plan *plan, Sweep *sweep, Error *error);
void sweep_free(Sweep *sweep);
