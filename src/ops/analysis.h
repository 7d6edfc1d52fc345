/* Work on the weights before the write, and the report on what was written. */
#pragma once

#include "compute/algebra.h"
#include "model/blocks.h"
#include "stream/write.h"

typedef struct {
    Stream *stream;
    size_t sink; /* whose analysis it is */
    const Blocks *blocks;
    const Device *device;
    unsigned threads; /* 0 chooses */
    Progress *progress;
} Workplace;

/* The first member of a struct in the plan's arena. Each function is optional. */
typedef struct Analysis {
    bool (*run)(struct Analysis *analysis, const Workplace *place, Error *error);
    /* After the write, and before the output has its name. */
    bool (*conclude)(struct Analysis *analysis, const Workplace *place, cJSON *findings, Error *error);
    void (*close)(struct Analysis *analysis);
    void (*estimate)(const struct Analysis *analysis, Work *work); /* adds what run() will have to do */
    bool reshapes; /* it replaces its sink's tensors, of which the plan has only an upper bound */
    bool done;
    Lines notes, warnings;
} Analysis;

/* Takes NULL too, and one that is freed already. */
void analysis_free(Analysis *analysis);

/* Pieces of work on matrices. One fails through the algebra. */
typedef struct {
    size_t count;
    void (*run)(void *context, Algebra *algebra, size_t index);
    void *context;
    size_t largest; /* the bytes that one needs, where that limits how many run at once; else 0 */
} Pieces;

/* Shares them among workers, and counts them as progress. It needs only the place's last three members. */
bool analysis_share(const Workplace *place, const Pieces *pieces, Error *error);
