/* Taking the terminal over, and giving it back whatever happens. */
#pragma once

#include "base/error.h"

#include <curses.h>

#define KEY_CONTROL(letter) ((letter)&0x1F)

/* Keys are bytes, curses' codes, or these. Enter is always '\n', and Backspace KEY_BACKSPACE. */
enum {
    KEY_ESCAPE = 27,
    KEY_PASTE_BEGIN = KEY_MAX + 1000,
    KEY_PASTE_END
};

typedef struct {
    enum {
        MOUSE_PRESS,
        MOUSE_DRAG,
        MOUSE_RELEASE,
        MOUSE_WHEEL_UP,
        MOUSE_WHEEL_DOWN
    } action;
    int x, y;
} Mouse;

bool terminal_open(bool mouse, Error *error);
void terminal_close(void);

/* Takes the terminal again if it was given back. False while the process runs in the background. */
bool terminal_take(void);

/* Gives the terminal back, and stops until SIGCONT. */
void terminal_suspend(void);

/* On SIGCONT. After SIGSTOP the shell has had the terminal, so it is given back, to be taken afresh. */
void terminal_continue(void);
void terminal_resize(void);

/* ERR if no key is waiting. */
int terminal_read_key(void);

/* After KEY_MOUSE: returns how many things the mouse did. */
enum {
    MAX_MOUSE_ACTIONS = 8
};
int terminal_read_mouse(Mouse actions[MAX_MOUSE_ACTIONS]);
