/* The linear assignment problem, by shortest augmenting paths (Jonker and Volgenant, 1987). */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A square of finite numbers, by rows that start `stride` apart. */
typedef struct {
    const float *values;
    size_t size, stride;
} Scores;

/* Gives each row a column of its own, so that the total of their scores is the highest. Where that gains
 * nothing, row i gets column i. False when memory runs out, or once `cancel` is set. */
bool assign_best(Scores scores, const _Atomic bool *cancel, uint32_t *columns, double *total);
