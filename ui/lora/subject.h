/* The LoRA on the screen. Its measures and any slow spectrum are its chore, one after another. */
#pragma once

#include "ops/inspect/census.h"
#include "ops/inspect/inspection.h"
#include "ui/chore.h"

/* It is freed by chore_drop(). */
typedef struct Subject {
    Chore chore;
    Chores *chores; /* this and the device are the screen's to set */
    DeviceChoice device;
    char *path;
    Inspection inspection; /* its strength comes later */
    Census census;
    char *problem;    /* why it could not be measured */
    bool *probed;     /* for each module: whether its spectrum has been asked for */
    bool thorough;    /* all the spectra have been asked for */
    unsigned version; /* goes up when measures arrive */

    struct {
        enum {
            TASK_NONE,
            TASK_MEASURE,
            TASK_PROBE
        } task;
        size_t module;
        Strength strength;
        Measure measure;
    } work;
} Subject;

/* Reads the header, on any thread. */
Subject *subject_read(const char *path, Error *error);

/* Takes in finished work. */
void subject_update(Subject *subject);

/* Does nothing after the first time. */
void subject_start_measuring(Subject *subject);

/* Starts on a spectrum that was too slow to find with the rest. True while it is awaited. */
bool subject_probe(Subject *subject, size_t module);

/* The same for all of them. */
bool subject_find_spectra(Subject *subject);

/* NULL until the modules are measured. */
const Measure *subject_measure(const Subject *subject, size_t module);
