/* --rank, --conv-rank and --keep: how many components a module keeps. */
#pragma once

#include "ops/settings.h"

typedef enum {
    KEEP_ALL,
    KEEP_FRO,
    KEEP_SUM,
    KEEP_RATIO
} KeepKind;

typedef struct {
    KeepKind kind;
    double value;
} Keep;

typedef struct {
    uint64_t rank, conv_rank; /* 0 sets no limit */
    Keep keep;
} Ranks;

extern const Option rank_options[];

Ranks ranks_from_settings(const Settings *settings);
bool ranks_limit_any(const Ranks *ranks);

/* The fewest that meet the criterion, from 1 to `most`. `values` are the largest singular values, and
 * `squares` the sum of all their squares. */
size_t ranks_choose(Keep keep, const double *values, size_t count, double squares, size_t most);
