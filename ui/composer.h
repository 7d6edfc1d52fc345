/* What the screens that build a job from sliders share: options, the output's name and the plan. */
#pragma once

#include "ui/launch.h"
#include "ui/slider_panel.h"
#include "ui/verdict.h"

typedef struct Composer Composer;

typedef struct {
    const Operation *operation;
    const char *const *own_options;      /* those that the screen has a control for; ends with NULL */
    const char *curves[CURVE_COUNT + 1]; /* the option that each stands for */
    const char *output_hint;

    /* Where the output goes unless the user chooses, to be freed. */
    char *(*default_output)(const Composer *composer);

    /* Adds the operands and the weights, or says what is missing. */
    bool (*fill)(const Composer *composer, Settings *settings, Error *error);
} ComposerType;

/* The first member of such a screen. */
struct Composer {
    SliderPanel base;
    const ComposerType *type;
    Settings settings; /* the options, and the output if the user chose one */
    char *next_output; /* what `r` would write */
    Planner planner;
    unsigned sliders_seen;
};

void composer_init(Composer *composer, const ComposerType *type, WeightUse use);
bool composer_set_weights(const Composer *composer, int curve, Settings *settings, const char *option,
                          Error *error);

/* Takes a recipe's options and weights in place of its own. The sliders have the inputs' blocks already. */
bool composer_load(Composer *composer, const Settings *settings, Lines *warnings, Error *error);

/* These fit a PanelType. */
void composer_update(Panel *panel);
void composer_mark_stale(Panel *panel);
void composer_destroy(Panel *panel);
bool composer_compose(Panel *panel, Recipe *recipe, Error *error);

/* These fit a Binding. */
void composer_ask_for_output(Panel *panel, int unused);
void composer_ask_for_options(Panel *panel, int unused);
void composer_ask_for_sweep(Panel *panel, int unused);
void composer_ask_for_rules(Panel *panel, int unused);
void composer_show_plan(Panel *panel, int unused);

/* composer_view.c */
void composer_draw_output(const Composer *composer, Rect output, Rect options);
