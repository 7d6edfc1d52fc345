/* The plan of the recipe on the screen, made again off the screen thread whenever the recipe changes. */
#pragma once

#include "job/recipe.h"
#include "ui/errand.h"
#include "ui/panel.h"

typedef struct {
    bool known; /* false while there is too little for a plan, and the text says what is missing */
    bool ok;
    char text[sizeof((Error){0}).message]; /* the counts and size, or the refusal */
    Lines warnings, brief, report;
} Verdict;

/* A zeroed Planner is idle. */
typedef struct {
    Verdict latest; /* stays on show while the next is made, so that nothing flickers */
    bool stale;     /* it is of an earlier recipe */
    Errand errand;
    Recipe recipe;
    Verdict pending;
} Planner;

/* Before every frame. While the screen is on show, plans what it composes. */
void planner_update(Planner *planner, Panel *screen);
void planner_free(Planner *planner);

/* verdict_view.c. With `roomy` it goes on to the plan's inputs and outputs. */
void verdict_draw(const Verdict *verdict, Rect area, bool roomy);

/* The whole plan, in a pager. */
void verdict_show(Panel *panel, const Verdict *verdict);
