/* Threads, the clock, and waking a poll loop. */
#pragma once

#include "base/error.h"

#include <pthread.h>

/* The thread blocks all but the fatal signals, so that only the front end sees them. */
bool thread_start(pthread_t *thread, void *(*run)(void *), void *argument, Error *error);

/* The processors that this process may run on. */
unsigned thread_processors(void);

double clock_seconds(void);

/* A descriptor that is readable from wake_signal() until wake_clear(). */
int wake_open(Error *error);
void wake_signal(int fd);
void wake_clear(int fd);
