/* The steps of a job that only job.c calls. */
#pragma once

#include "ops/plan.h"
#include <pthread.h>

/* verify.c */

typedef struct {
    const Plan *plan;
    pthread_t hasher;
    bool hashing;
    atomic_bool stop;
    const Progress *progress;
    Lines stale; /* a warning for each LoRA that does not fit its hash */
} Verifier;

/* Before the first weight is read. The verifier must not be moved, and verifier_finish() must follow. */
void verifier_start(Verifier *verifier, const Plan *plan, const Progress *progress);

/* If the job has `written` its outputs, refuses an input that it found damaged. */
bool verifier_finish(Verifier *verifier, bool written, Lines *warnings, Error *error);

/* non_finite.c */

/* Refuses an output in which one was computed. Those that were only copied or widened pass. */
bool non_finite_check(const Plan *plan, Error *error);

/* Names the tensors that hold any, and adds the counts to `sum`. */
void non_finite_report(const Sink *sink, NonFiniteCounts *sum, Lines *warnings);

/* commit.c */

/* All at once, so that a lack of space or descriptors shows before the work. Those that are open stay so. */
bool commit_open_outputs(Plan *plan, OutputPolicy policy, Error *error);

/* `named` counts the outputs that have their names, even after a failure. */
bool commit_outputs(Plan *plan, const Progress *progress, size_t *named, Error *error);

/* The same for a job whose outputs are recipes, from opening them on. */
bool commit_recipes(const Plan *plan, OutputPolicy policy, size_t *named, Error *error);
