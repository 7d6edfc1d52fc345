/* A layer's change, formed some rows at a time. */
#pragma once

#include "ops/lora/factors.h"
#include "ops/lora/patch.h"

/* Over a row or an input of a module: the sums of W W, W Δ and Δ Δ. */
typedef struct {
    double base, cross, change;
} AxisSums;

/* The norm there of W + k Δ, plus the epsilon that DoRA adds. */
double axis_norm(AxisSums sums, double k);

typedef struct {
    uint64_t first; /* row */
    Matrix base;    /* the weight's rows, where a patch is relative */
    AxisSums *sums; /* layer_sum_count() of them */
} Tile;

/* How many rows make a product efficient without taking much memory. */
size_t layer_tile_rows(const Layer *layer);

/* DoRA by input divides by norms over all rows, so every tile must be surveyed before one is formed. */
size_t layer_sum_count(const Layer *layer);
void layer_survey(Algebra *algebra, const Layer *layer, const Tile *tile);

/* `out` is F32 or F64. */
void layer_form(Algebra *algebra, const Layer *layer, const Tile *tile, Matrix out);

/* For a DoRA patch, along its own axis. */
void patch_survey(Algebra *algebra, const Patch *patch, const Tile *tile);
