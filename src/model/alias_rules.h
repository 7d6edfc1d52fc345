/* The tables behind alias.h. */
#pragma once

#include "model/alias.h"

/* One step of a path in both spellings, where # is a number. A table ends with a NULL `diffusers`. */
typedef struct AliasRule {
    const char *diffusers, *native;
    const struct AliasRule *inner; /* what follows; NULL where the path ends */
    Portion portion;
    int step, offset;   /* if step is not 0, diffusers' numbers i (and j) become step * i + offset (+ j) */
    const char *weight; /* the native weight's suffix, where that is not ".weight" */
    FamilySet only;     /* 0 for every family */
    bool read_only;     /* another tool's spelling, which is never written */
} AliasRule;

/* Where a component lies in a family's checkpoints. The list ends with no families. */
typedef struct {
    FamilySet families;
    unsigned component;
    const char *diffusers, *native;
    const AliasRule *rules;
} AliasRoot;

extern const AliasRoot alias_roots[];
