/* Signals as events on a descriptor, so that no handler runs and no flag is shared. */
#pragma once

#include "base/error.h"

/* Those that end the process with a core dump, and are never blocked. Ends with 0. */
extern const int fatal_signals[];

bool signal_is_ignored(int number);

/* Blocks the signals in a list that ends with 0, and returns a descriptor to poll, or -1. SIGHUP stays
 * ignored under nohup, and SIGTSTP under a shell without job control. */
int signals_open(const int *numbers, Error *error);

/* The next signal that arrived, or 0. */
int signals_next(int fd);
