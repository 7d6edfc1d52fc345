/* Pieces into drafts. Private to this folder. */
#pragma once

#include "ops/rewrite/pieces.h"
#include "ops/rewrite/writer.h"

typedef struct {
    const Naming *naming;
    const Lora *first;
    bool keeps_names; /* the first LoRA's, where a module stays whole */
    bool keeps_types; /* LoHa, LoKr and the like, where a module stays whole */
    bool cuts;        /* ranks may be lowered */
    const Settings *settings;
    Plan *plan;
} Gathering;

/* Sorts the pieces. */
bool gather_drafts(const Gathering *how, Piece *pieces, size_t count, Manuscript *manuscript, Error *error);
