/* The Merge screen's state, shared by its keys and its drawing. */
#pragma once

#include "ops/merge/methods.h"
#include "ui/slider_panel.h"
#include "ui/verdict.h"

typedef struct {
    SliderPanel base;
    Settings settings; /* the method and options, and the output if the user chose one */
    char *next_output; /* what `r` would write */
    Planner planner;
    bool stale; /* the verdict is of an earlier recipe */
    unsigned picks_seen, sliders_seen;
} MergeScreen;

const Method *merge_method(const MergeScreen *screen);
const char *merge_formula(const Method *method);

/* The options that the screen has a control for, and the form leaves out. Ends with NULL. */
extern const char *const merge_own_options[];

void merge_draw(Panel *panel, Rect area);
