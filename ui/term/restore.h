/* Giving the terminal back where curses cannot: from a signal's handler, or past a write that does not end.
 */
#pragma once

#include <stdbool.h>

/* Call before curses starts, to note how the terminal was. */
void restore_prepare(void);

/* From now on, a signal, or an exit() on any thread, restores those settings and sends `exit_sequence`
 * first. What libraries print on standard error is held back. NULL stops both, and prints it. */
void restore_stand_by(const char *exit_sequence);

/* While on, a terminal that takes no output is given up within a second of SIGTERM or SIGHUP, so that they
 * can be acted on. With `signalled`, one of them has been read already. */
void restore_watch(bool on, bool signalled);
