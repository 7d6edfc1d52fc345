/* The Merge screen's state, shared by its keys and its drawing. */
#pragma once

#include "ops/merge/methods.h"
#include "ui/merge/preview.h"

typedef struct {
    Composer composer;
    Preview preview;
    unsigned picks_seen;
} MergeScreen;

const Method *merge_method(const MergeScreen *screen);
const char *merge_formula(const Method *method);

void merge_draw(Panel *panel, Rect area);

/* loras.c: has a binding's signature. */
void merge_ask_for_loras(Panel *panel, int unused);
