/* Giving the terminal back where curses cannot: from a signal's handler, or past a write that does not end.
 */
#pragma once

#include <stdbool.h>

/* Call before curses starts, to note how the terminal was. */
void rescue_prepare(void);

/* From now on, a signal or a library that ends the process restores those settings and sends `farewell`
 * first. What libraries print on standard error is held back. NULL stops both, and prints it. */
void rescue_stand_by(const char *farewell);

/* While on, a terminal that takes no output is given up within a second of SIGTERM or SIGHUP, so that they
 * can be acted on. With `signalled`, one of them has been read already. */
void rescue_watch(bool on, bool signalled);
