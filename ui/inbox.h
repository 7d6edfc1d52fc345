/* From the terminal's keys to the panels: pastes, clicks, and keys that have to wait. */
#pragma once

#include "ui/app.h"

typedef struct {
    int key;
    bool pasted;
    Mouse mouse; /* for KEY_MOUSE */
} Event;

/* A zeroed Inbox is empty. */
typedef struct {
    double pasting_until; /* a paste whose end is lost must not swallow keys for ever */
    Event *events;
    size_t count, done;
} Inbox;

void inbox_add(Inbox *inbox, App *app, int key);

/* Gives the next event to the panel in focus. False if there is none, or it has to wait. */
bool inbox_deliver(Inbox *inbox, App *app);

void inbox_free(Inbox *inbox);
