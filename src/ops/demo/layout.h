/* The names and shapes of each built-in family's tensors, from data/layouts. */
#pragma once

#include "base/arena.h"
#include "family/family.h"

typedef struct {
    Tensor *tensors; /* sorted by name */
    size_t count;
} DemoLayout;

/* False for a family that has no table. */
bool demo_layout_read(Family family, Arena *arena, DemoLayout *layout);

/* Divides the long axes, so that a model takes a few tens of megabytes. */
void demo_layout_shrink(DemoLayout *layout);
