/* Moves and scrolls a list. Its owner draws the rows. */
#include "ui/widgets/list.h"

void list_move(List *list, Motion motion)
{
    int page = MAX(list->area.height - 1, 1);
    const int steps[] = {
        [MOVE_UP] = -1,
        [MOVE_DOWN] = 1,
        [MOVE_PAGE_UP] = -page,
        [MOVE_PAGE_DOWN] = page,
        [MOVE_FIRST] = -list->count,
        [MOVE_LAST] = list->count,
    };
    list->cursor = CLAMP(list->cursor + steps[motion], 0, list->count - 1);
}

int list_place(List *list, Rect area)
{
    list->area = area;
    list->cursor = CLAMP(list->cursor, 0, list->count - 1);
    list->top = CLAMP(list->top, list->cursor - area.height + 1, list->cursor);
    list->top = CLAMP(list->top, 0, list->count - area.height);
    return MIN(list->count, list->top + area.height);
}

bool list_mouse(List *list, Mouse mouse)
{
    if (mouse.action == MOUSE_WHEEL_UP || mouse.action == MOUSE_WHEEL_DOWN)
        list_move(list, mouse.action == MOUSE_WHEEL_UP ? MOVE_UP : MOVE_DOWN);
    int item = list->top + mouse.y - list->area.y;
    if (mouse.action != MOUSE_PRESS || !rect_contains(list->area, mouse.x, mouse.y) || item >= list->count)
        return false;
    bool again = item == list->cursor;
    list->cursor = item;
    return again;
}
