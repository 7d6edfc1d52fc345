/* A layer's change as one product, by joining its patches' factors along the rank. */
#pragma once

#include "ops/lora/factors.h"
#include "ops/lora/patch.h"

/* UINT64_MAX if a patch depends on the base. */
uint64_t join_rank(const Layer *layer);

/* Whether every patch is a product as it is stored. */
bool join_is_plain(const Layer *layer);

/* The change over `divisor`, in F32 or F64. */
Pair join_factors(Algebra *algebra, const Layer *layer, Dtype dtype, double divisor);
