#pragma once

#include "ui/app.h"

/* Draws everything: tabs, the screen and its dialogs, the status row and the key bar. Curses sends only
 * what changed. */
void frame_draw(App *app);
