/* The check is a list of groups of cases. Each group runs in a process of its own, so that a crash, a hang or
 * a spoilt CUDA context costs only that group, and sends each case's result to the first process as a line of
 * JSON. */
#pragma once

#include "base/json.h"
#include "base/text.h"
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
bool results_conclude(Results *results, const char *log_path, Error *error);

/* scratch.c: a new folder inside another. Opening one removes those that killed runs have left there. */
typedef struct {
    char *path; /* absolute */
    int lock;
} ScratchFolder;

bool scratch_open(ScratchFolder *scratch, const char *parent, Error *error);
void scratch_close(ScratchFolder *scratch);

/* The groups. */
void check_card(Checker *checker, size_t unused);
void check_costs(Checker *checker, size_t unused);
void check_form(Checker *checker, size_t form);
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
