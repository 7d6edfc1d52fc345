/* From the terminal's keys to the panels: pastes, clicks, and keys that have to wait. */
#pragma once

#include "ui/core/app.h"

typedef struct {
    int key;
    bool pasted;
    Mouse mouse; /* for KEY_MOUSE */
} InputEvent;

/* A zeroed InputQueue is empty. */
typedef struct {
    double pasting_until; /* a paste whose end is lost must not swallow keys for ever */
    const char *given_up; /* what keys no longer wait for, so that a stalled disk cannot lock a panel */
    InputEvent *events;
    size_t count, done;
} InputQueue;

void input_queue_add(InputQueue *input, App *app, int key);

/* Gives the next event to the panel in focus. False if there is none, or it has to wait. */
bool input_queue_deliver(InputQueue *input, App *app);

/* What keys wait for once the wait has become long, or else NULL. From then on the user may give up. */
const char *input_queue_slow_wait(const App *app);

void input_queue_free(InputQueue *input);
