/* The progress bar, and running a read-only pass under it. */
#pragma once

#include "ops/settings.h"
#include "stream/write.h"

enum {
    PROGRESS_MILLISECONDS = 100
};

/* On standard error, if that is a terminal. A NULL `remark` wipes the line. */
void watch_show(double fraction, const char *remark);

typedef bool PassFunction(void *data, const Device *device, unsigned threads, Progress *progress,
                          Error *error);

/* Runs on the device that the settings name, where `auto` is the CPU, until it ends or Ctrl-C. */
bool watch_pass(PassFunction *pass, void *data, const Settings *settings, Device *device, Error *error);
