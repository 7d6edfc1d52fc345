#include "ui/inbox.h"

#include "base/array.h"
#include "base/thread.h"
#include "ui/await.h"

#include <stdlib.h>

#define PASTE_TIMEOUT_SECONDS 2.0

void inbox_free(Inbox *inbox)
{
    free(inbox->events);
    *inbox = (Inbox){.pasting_until = inbox->pasting_until};
}

static void push(Inbox *inbox, Event event)
{
    if (ARRAY_GROW(inbox->events, inbox->count))
        inbox->events[inbox->count++] = event;
}

void inbox_add(Inbox *inbox, App *app, int key)
{
    double now = clock_seconds();
    if (key == KEY_PASTE_END) {
        inbox->pasting_until = 0;
    } else if (now < inbox->pasting_until) {
        inbox->pasting_until = now + PASTE_TIMEOUT_SECONDS;
        push(inbox, (Event){.key = key, .pasted = true});
    } else if (key == KEY_MOUSE) {
        Mouse actions[MAX_MOUSE_ACTIONS];
        for (int i = 0, count = terminal_read_mouse(actions); i < count; i++)
            push(inbox, (Event){.key = key, .mouse = actions[i]});
    } else if ((key == KEY_ESCAPE || key == KEY_CONTROL('C')) && await_slow_file(app)) {
        await_give_up(app);
        inbox_free(inbox); /* they were meant for what was to come */
    } else if (key != KEY_RESIZE) {
        inbox->pasting_until = key == KEY_PASTE_BEGIN ? now + PASTE_TIMEOUT_SECONDS : 0;
        push(inbox, (Event){.key = key});
    }
}

/* Pasted text is only ever text: it cannot press Enter, or any other key. */
static void paste(App *app, int key)
{
    Panel *panel = app_focus(app);
    if (key == '\n' || key == '\t')
        key = ' ';
    if (panel->type->type && key >= ' ' && key <= 0xFF)
        panel->type->type(panel, key);
}

bool inbox_deliver(Inbox *inbox, App *app)
{
    if (!inbox->count || app->awaited || app->intent == QUIT)
        return false;
    Event event = inbox->events[inbox->done++];
    if (inbox->done == inbox->count)
        inbox_free(inbox);
    if (event.pasted)
        paste(app, event.key);
    else if (event.key == KEY_MOUSE)
        app_mouse(app, event.mouse);
    else
        app_key(app, event.key);
    return true;
}
