/* The parts of input modules that fall into each output module. Private to this folder. */
#pragma once

#include "model/lora/naming.h"
#include "ops/lora/match.h"

typedef struct {
    const char *name; /* of the output module */
    const char *key;  /* equal for the pieces of one */
    const Lora *lora;
    size_t order;
    Patch patch;  /* within the output module */
    Tensor shape; /* of that one's Δ */
    Source base;  /* its rows of --base; without a `read` if there are none that a relative patch could use */
    bool base_was_given;
    bool whole;  /* the input module is the output module, row for row */
    bool opaque; /* it can only be copied */
} Piece;

typedef struct {
    const Naming *naming; /* NULL where each module stays as it is */
    bool renames;         /* and so a module without a known layer cannot be kept */
    Arena *arena;
    Piece *pieces; /* to be freed */
    size_t count;
} Cutter;

/* `matching` is NULL without --base. */
bool cutter_add(Cutter *cutter, const Lora *lora, const Matching *matching, size_t module, double factor,
                Error *error);
