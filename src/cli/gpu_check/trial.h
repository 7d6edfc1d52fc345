/* Trying kernels: arrays that lie on the GPU and on the host, and the comparison of what each wrote. */
#pragma once

#include "cli/gpu_check/internal.h"

#include "compute/cpu.h"

enum {
    /* More than the largest grid covers in one round. */
    LARGEST_COUNT = 9000004
};

typedef struct {
    const Checker *checker;
    const Backend *backend;
    Lane *lane, *cpu_lane; /* the second is the portable back end's */
    Buffer buffer;
    char *wanted; /* as large as the buffer */
    size_t used;
    bool broken; /* the device failed, and so the rest of the group cannot run */

    char name[96], run[64]; /* of the case, and of the run within it */
    Lines problems;
    bool shown; /* the case has shown its first wrong values */
} Trial;

typedef struct {
    size_t count, offset;
    View host, device;
    View wanted; /* for the CPU's result */
} TrialArray;

typedef enum {
    VALUES_SPECIAL, /* zeros, limits, infinities and NaNs; three inputs make every combination */
    VALUES_HALVES,  /* each 16-bit pattern, or each pair of 8-bit ones, or each tie between two halves */
    VALUES_WEIGHTS, /* nearly normal, and each input near the others */
    VALUES_BITS,
    VALUES_EQUAL,
    VALUES_SORTED,
    VALUES_PRECISE /* 20 significant bits, more than TF32 keeps */
} Values;

enum {
    SPECIAL_VALUES = 28,
    SPECIAL_COMBINATIONS = SPECIAL_VALUES * SPECIAL_VALUES * SPECIAL_VALUES,
    ALL_HALVES = 1 << 16
};

/* A failure is sent as a result. Call trial_close() only after a success. */
bool trial_open(Trial *trial, const Checker *checker);
void trial_close(Trial *trial);

/* A case has one or more runs. Each run forgets the arrays of the last. */
void trial_begin(Trial *trial, const char *format, ...) PRINTF_LIKE(2);
void trial_begin_run(Trial *trial, Values values, size_t count);
void trial_end(Trial *trial);

/* The nth input of a step, uploaded. */
TrialArray trial_input(Trial *trial, Dtype dtype, size_t count, Values values, unsigned nth);

/* Poisoned on both sides, and between guard bytes. */
TrialArray trial_output(Trial *trial, Dtype dtype, size_t count);

/* Waits, downloads it, and checks its guard bytes. `tally` may be NULL. */
bool trial_fetch(Trial *trial, const TrialArray *output, Tally *tally);

void trial_problem(Trial *trial, const char *format, ...) PRINTF_LIKE(2);

/* Passes on whether a call succeeded. A failure is a problem of the case. */
static inline bool trial_ran(Trial *trial, bool ok, const Error *error)
{
    if (!ok)
        trial_problem(trial, "%s", error->message);
    trial->broken |= !ok;
    return ok;
}

/* The bits must be equal or, given limits, each value within its own. The inputs are shown with a mismatch.
 */
void trial_compare(Trial *trial, const char *what, const TrialArray *output, const double *limits,
                   const TrialArray *inputs, size_t input_count);
