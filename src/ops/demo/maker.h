/* What the demo's checkpoints and LoRAs share. */
#pragma once

#include "ops/plan.h"

#define DEMO_WEIGHT_SIZE 0.05

typedef struct {
    const Settings *settings;
    Plan *plan;
    Tensor *layout; /* the family's tensors, at the demo's size */
    size_t count;
} Maker;

/* Values of variance 1. With a `run`, element i belongs to component i % run, and later components are
 * weaker. */
Source demo_noise(uint64_t key, uint64_t run);
uint64_t demo_key(const Maker *maker, const char *name);

/* Adds the sink of "demo-FAMILY-VARIANT", unless that is there from an earlier run. */
bool demo_add_sink(const Maker *maker, const char *variant, bool *added, Error *error);

bool demo_add_checkpoints(const Maker *maker, Error *error);
bool demo_add_loras(const Maker *maker, Error *error);
