/* Hidden units that can be reordered without changing what a model computes, and the tensors that must then
 * move together. The residual stream is never reordered, so no tensor is in two groups. */
#pragma once

#include "model/model.h"

enum {
    MAX_MEMBERS = 8,
    MAX_ORDERS = 2, /* in attention, one for queries with keys and one for values with the output */
    MAX_UNITS = 8192
};

typedef struct {
    const ModelTensor *entry;
    unsigned axis;
    const char *orders; /* a digit for each equal section of the axis: the order that it follows */
} UnitMember;

typedef struct {
    const char *stem; /* of its tensors' names: `stem_length` bytes */
    int stem_length;
    const char *misfit; /* why it cannot be reordered; NULL if it can */
    size_t units;
    size_t bundles; /* heads or norm groups: units move within theirs, and bundles as wholes */
    int order_count, member_count;
    UnitMember members[MAX_MEMBERS];
} UnitGroup;

/* Whether the entry is a group's last layer, which stands for the group. */
bool units_find(const Model *model, Family family, const ModelTensor *entry, UnitGroup *group);

/* Whether two models' groups have the same tensors in the same shapes. */
bool units_agree(const UnitGroup *a, const UnitGroup *b);
