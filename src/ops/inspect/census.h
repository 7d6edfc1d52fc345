/* A LoRA's modules counted by type, rank and alpha. */
#pragma once

#include "base/text.h"
#include "model/lora/lora.h"

enum {
    MAX_TYPES = 16
};

typedef struct {
    double low, high; /* NaN if no module has such a value */
} Span;

typedef struct {
    struct {
        const char *id, *label;
        size_t count;
    } types[MAX_TYPES]; /* the commonest first */
    int type_count;
    Span rank, alpha, scale;
    size_t needing_base;
    size_t in_block[MAX_BLOCKS];
} Census;

void census_take(Census *census, const Lora *lora);

/* "128", "4-32", or "none". */
Label span_label(Span span);

/* The commonest type, with "+" if there are others. A LoRA with any LoCon module is known as a LoCon. */
Label census_type_label(const Census *census);
