/* Going through a layer tile by tile, outside the write loop. */
#pragma once

#include "ops/lora/delta.h"

/* Calls `visit` on each tile of a weight in turn, with `sums` in it, and forgets the matrices that it made.
 * `base` may lack a `read`. */
void layer_walk(Algebra *algebra, const Layer *layer, const Source *base, AxisSums *sums,
                void (*visit)(void *context, Algebra *algebra, const Tile *tile), void *context);

/* The same, after any survey, with the change formed in F32 or F64. */
void layer_walk_changes(Algebra *algebra, const Layer *layer, const Source *base, Dtype dtype,
                        void (*visit)(void *context, Algebra *algebra, const Tile *tile, Matrix change),
                        void *context);
