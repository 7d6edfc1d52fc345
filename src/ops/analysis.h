/* Work on the weights before the write, and the report on what was written. */
#pragma once

#include "base/lines.h"
#include "base/progress.h"
#include "compute/algebra.h"
#include "graph/stream.h"

/* Where work on weights runs, and who watches it. */
typedef struct {
    struct Step *step; /* whose analysis it is, if it is a plan's */
    const Sink *sink;  /* for conclude(): that step's output */

    const Device *device;
    unsigned threads; /* 0 chooses */
    Progress *progress;
} RunContext;

/* The first member of a struct in the step's arena. Each function is optional, but a step's `analysis` has
 * run() and its `report` conclude(). */
typedef struct Analysis {
    bool (*run)(struct Analysis *analysis, const RunContext *context, Error *error);
    /* After the write, and before the output has its name. */
    bool (*conclude)(struct Analysis *analysis, const RunContext *context, cJSON *findings, Error *error);
    void (*close)(struct Analysis *analysis);
    void (*estimate)(const struct Analysis *analysis, Work *work); /* adds what run() will have to do */
    bool done;
    Lines notes, warnings;
} Analysis;

/* Takes NULL too, and one that is freed already. */
void analysis_free(Analysis *analysis);

/* A parallel loop over matrices. An iteration fails through its algebra. */
typedef struct {
    size_t count;
    void (*run)(void *context, Algebra *algebra, size_t index);
    void *context;
    size_t largest; /* the bytes that one needs, where that limits how many run at once; else 0 */
} ParallelFor;

/* Shares them among workers, and counts them as progress. */
bool analysis_share(const RunContext *context, const ParallelFor *loop, Error *error);
