/* The LoRA on the screen. Its header, its measures and any slow spectrum are read off the screen thread. */
#pragma once

#include "ops/inspect/census.h"
#include "ops/inspect/inspection.h"
#include "ui/errand.h"

typedef struct Subject {
    char *path;
    DeviceChoice device;
    int wake_fd;
    enum {
        SUBJECT_OPENING,
        SUBJECT_FAILED,
        SUBJECT_OPEN
    } state;
    Inspection inspection; /* once it is open; its strength comes later */
    Census census;
    char *problem;    /* why it could not be opened or measured */
    bool *probed;     /* for each module: whether its spectrum has been asked for */
    bool thorough;    /* all the spectra have been asked for */
    unsigned version; /* goes up when measures arrive */
    struct Subject *next;

    Errand errand;
    Progress progress;
    struct {
        enum {
            TASK_OPEN,
            TASK_MEASURE,
            TASK_PROBE
        } task;
        size_t module;
        bool ok;
        Strength strength;
        Measure measure;
        Error error;
    } work;
} Subject;

/* Starts opening it. NULL when memory runs out. */
Subject *subject_new(const char *path, DeviceChoice device, int wake_fd);

/* Takes in finished work, waiting for it as errand_collect() does. */
void subject_update(Subject *subject, int milliseconds);

/* Does nothing after the first time. */
void subject_start_measuring(Subject *subject);

/* Starts on a spectrum that was too slow to find with the rest. True while it is awaited. */
bool subject_probe(Subject *subject, size_t module);

/* The same for all of them. */
bool subject_find_spectra(Subject *subject);

/* NULL until the modules are measured. */
const Measure *subject_measure(const Subject *subject, size_t module);

/* Stops its work, and frees it. Unless told to wait, it returns false while the work has not stopped. */
bool subject_free(Subject *subject, bool wait);
