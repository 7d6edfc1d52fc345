/* The cursor and scroll position of a list. */
#pragma once

#include "ui/core/panel.h"

typedef enum {
    MOVE_UP,
    MOVE_DOWN,
    MOVE_PAGE_UP,
    MOVE_PAGE_DOWN,
    MOVE_FIRST,
    MOVE_LAST
} Motion;

/* `up` and `down` are 'k' and 'j', or 0 where letters are typed. */
#define MOTION_BINDINGS(run, up, down)                                                                       \
    {{KEY_UP, up}, run, MOVE_UP, "move", NULL}, {{KEY_DOWN, down}, run, MOVE_DOWN, NULL, NULL},              \
        {{KEY_PPAGE}, run, MOVE_PAGE_UP, "move by a page, or to either end", NULL},                          \
        {{KEY_NPAGE}, run, MOVE_PAGE_DOWN, NULL, NULL}, {{KEY_HOME}, run, MOVE_FIRST, NULL, NULL},           \
    {                                                                                                        \
        {KEY_END}, run, MOVE_LAST, NULL, NULL                                                                \
    }

typedef struct {
    int count, cursor, top;
    Rect area; /* where it was last drawn */
} List;

void list_move(List *list, Motion motion);

/* Scrolls to show the cursor, and returns the end of the visible items, which start at `top`. */
int list_place(List *list, Rect area);

/* The wheel moves and a click selects. True for a click on the item that was selected already. */
bool list_mouse(List *list, Mouse mouse);
