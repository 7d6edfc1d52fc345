/* The tables in name_map_rules.c, which name_map.c walks. */
#pragma once

#include "family/old_map.h"

/* One step of a path in both spellings, where # is a number. A table ends with a NULL `diffusers`. */
typedef struct NameMapRule {
    const char *diffusers, *native;
    const struct NameMapRule *inner; /* what follows; NULL where the path ends */
    FusedPart fused_part;
    int step, offset;   /* if step is not 0, diffusers' numbers i (and j) become step * i + offset (+ j) */
    const char *weight; /* the native weight's suffix, where that is not ".weight" */
    FamilySet only;     /* 0 for every family */
    bool read_only;     /* another tool's spelling, which is never written */
} NameMapRule;

/* Where a component lies in a family's checkpoints. The list ends with no families. */
typedef struct {
    FamilySet families;
    unsigned component;
    const char *diffusers, *native;
    const NameMapRule *rules;
} NameMapRoot;

extern const NameMapRoot name_map_roots[];
