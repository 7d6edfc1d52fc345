/* A tensor's change, formed some rows at a time. */
#pragma once

#include "ops/bake/factors.h"
#include "ops/bake/module_delta.h"

/* Over a row or an input of a module: the sums of W W, W Δ and Δ Δ. */
typedef struct {
    double base, cross, change;
} AxisSums;

/* The norm there of W + k Δ, plus the epsilon that DoRA adds. */
double axis_norm(AxisSums sums, double k);

typedef struct {
    uint64_t first; /* row */
    Matrix base;    /* the weight's rows, where a delta is relative */
    AxisSums *sums; /* tensor_delta_sum_count() of them */
} Tile;

/* How many rows make a product efficient without taking much memory. */
size_t tensor_delta_tile_rows(const TensorDelta *tensor_delta);

/* DoRA by input divides by norms over all rows, so every tile must be measured before one is formed. */
size_t tensor_delta_sum_count(const TensorDelta *tensor_delta);
void tensor_delta_measure(Algebra *algebra, const TensorDelta *tensor_delta, const Tile *tile);

/* `out` is F32 or F64. */
void tensor_delta_form(Algebra *algebra, const TensorDelta *tensor_delta, const Tile *tile, Matrix out);

/* For a DoRA delta, along its own axis. */
void module_delta_measure(Algebra *algebra, const ModuleDelta *delta, const Tile *tile);

/* For work outside the write loop. Calls `visit` on each tile of a weight in turn, with `sums` in it, and
 * forgets the matrices that it made. `base` may be NULL. */
void tensor_delta_walk(Algebra *algebra, const TensorDelta *tensor_delta, const Node *base, AxisSums *sums,
                       void (*visit)(void *context, Algebra *algebra, const Tile *tile), void *context);

/* The same, after any measuring pass, with the change formed in F32 or F64. */
void tensor_delta_walk_changes(
    Algebra *algebra, const TensorDelta *tensor_delta, const Node *base, Dtype dtype,
    void (*visit)(void *context, Algebra *algebra, const Tile *tile, Matrix change), void *context);
