/* The check is a list of groups of cases. Each group runs in a process of its own, so that a crash, a hang or
 * a spoilt CUDA context costs only that group, and sends each case's result to the first process as a line of
 * JSON. */
#pragma once

#include "base/json.h"
#include "base/text.h"
#include "compute/cpu.h"
#include "compute/device.h"

#include <stdio.h>

/* What a group's process has. Its current folder is the scratch folder. */
typedef struct {
    Device gpu;
    bool quick;
    double start_seconds; /* that CUDA took */
} Checker;

typedef struct {
    char name[64]; /* the phase, a colon, and what it covers */
    void (*run)(Checker *checker, size_t index);
    size_t index;
    bool full; /* it runs only with --full */
} Group;

/* groups.c: false past the last. The first one finds the card. */
bool group_at(size_t number, Group *group);

/* Runs a group in this process. */
void group_run(const Group *group, const char *scratch, bool quick);

typedef enum {
    CASE_PASSED,
    CASE_FAILED,
    CASE_SKIPPED,
    CASE_OUTCOMES
} CaseOutcome;

/* results.c: takes over the details and the figures. The figures may be NULL. */
cJSON *result_new(const char *name, CaseOutcome outcome, Lines *details, cJSON *figures);

/* From a group's process. A case passes unless it has problems. */
void result_send(cJSON *result);
void result_send_problems(const char *name, Lines *problems);
void result_send_reason(const char *name, CaseOutcome outcome, const char *reason);

/* A group's last line, by which a lost result is noticed. */
#define COUNT_PREFIX "results sent: "
void result_send_count(void);

/* What the first process has heard. */
typedef struct {
    bool as_json;
    FILE *log;
    cJSON *all;
    size_t counts[CASE_OUTCOMES], group_counts[CASE_OUTCOMES];
    Lines failed_groups;
    bool cut_short; /* and so it has not shown that the card is right */
} Results;

/* Logs, prints and keeps the result. False, deleting it, for JSON that is none. */
bool results_add(Results *results, const Group *group, cJSON *result);
void results_end_group(Results *results, const Group *group, double seconds);
void results_conclude(Results *results, const char *log_path);

/* The groups. */
void check_card(Checker *checker, size_t unused);
void check_costs(Checker *checker, size_t unused);
void check_form(Checker *checker, size_t form);
void check_encodings(Checker *checker, size_t unused);
void check_sums(Checker *checker, size_t unused);
void check_sorting(Checker *checker, size_t unused);
void check_selection(Checker *checker, size_t unused);
void check_products(Checker *checker, size_t unused);
void check_transforms(Checker *checker, size_t unused);
void check_job(Checker *checker, size_t index);
void check_cancel(Checker *checker, size_t unused);
void check_full_card(Checker *checker, size_t unused);
void check_speed(Checker *checker, size_t index);

typedef struct {
    char name[48];
    char command[96]; /* without its output and device; the files are those of enter_models() */
    double tolerance; /* of the relative error; 0 where the manual promises the same bytes */
} CheckedJob;

#define SUMS_TOLERANCE 1e-6
#define FIT_TOLERANCE 1e-4
#define SKETCH_TOLERANCE 1e-2 /* a module may take one step more or less */

/* The outputs of a job. */
#define GOT "gpu.safetensors"
#define WANTED "cpu.safetensors"

/* jobs.c and speed.c: false past the last. */
bool checked_job_at(size_t index, CheckedJob *job);
bool timed_job_at(size_t index, CheckedJob *job);

/* Enters a folder of demo models, and writes them first if no earlier group has. */
bool enter_models(bool full_size, Error *error);

/* outputs.c: adds a line for each way in which two models differ by more than the tolerance. */
void compare_outputs(const char *got, const char *wanted, double tolerance, Lines *problems);

/* One element's bits, and its value if it has one. */
typedef struct {
    char text[48];
} Bits;

Bits bits_label(View view, size_t index);

enum {
    MISMATCHES_SHOWN = 3
};

/* Trying kernels: arrays that lie on the GPU and on the host, and the comparison of what each wrote. */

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

/* Waits, downloads it, and checks its guard bytes. `non_finite` may be NULL. */
bool trial_fetch(Trial *trial, const TrialArray *output, NonFiniteCounts *non_finite);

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
