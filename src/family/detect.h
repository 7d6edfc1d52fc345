/* Which family a checkpoint belongs to, and the kinds of evidence that tell a LoRA's too. */
#pragma once

#include "family/family.h"

/* The families that the tensors fit best, in any naming. Never empty. They must be sorted by name. */
FamilySet family_detect(const Tensor *tensors, size_t count);

/* What the names of the denoiser start with in that file. NULL if it has no denoiser of the family. */
const char *family_denoiser_prefix(Family family, const Tensor *tensors, size_t count);

/* Whether a pipeline's folder for this component holds it, and not another that shares the folder, as the
 * text encoders of a family's sizes may. */
bool family_component_applies(Family family, const Component *component, const Tensor *tensors, size_t count);

/* Whether the family has no such layer, although its name map could spell it. */
bool family_excludes(Family family, const char *key);

typedef enum {
    SHAPE_UNLISTED,
    SHAPE_SIMILAR, /* it has a rank or a ratio that the family lists for the layer */
    SHAPE_LISTED,
} ShapeFit;

ShapeFit family_shape_fit(Family family, const char *key, const uint64_t *shape, unsigned rank);

/* Whether the family lists sizes for the layer, rather than only a rank or a ratio. */
bool family_lists_size(Family family, const char *key);

/* Whether the layer's number is past the end of the family's largest usual model. */
bool family_is_shallower(Family family, const char *key);

/* Voting lets missing and stray names pass. */
FamilySet family_most_voted(const size_t votes[MAX_FAMILIES], FamilySet among);
