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
    Errand errand;
    Recipe recipe;
    Verdict pending;
} Planner;

/* Takes a finished verdict in. True if the planner is free for another recipe. */
bool planner_collect(Planner *planner);

/* Takes over the recipe. */
void planner_start(Planner *planner, Recipe recipe, int wake_fd);

/* Stands in for a plan where there is not enough for a recipe. Only while the planner is free. */
void planner_refuse(Planner *planner, const char *reason);

void planner_free(Planner *planner);

/* verdict_view.c. With `roomy` it goes on to the plan's inputs and outputs. */
void verdict_draw(const Verdict *verdict, Rect area, bool roomy);

/* The whole plan, in a pager. */
void verdict_show(Panel *panel, const Verdict *verdict);
