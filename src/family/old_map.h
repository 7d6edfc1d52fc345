/* The mapping between a checkpoint's tensor names and diffusers' names, by rule. */
#pragma once

#include "family/family.h"

/* The networks of a pipeline. A name that does not say which it means stands for several. */
enum {
    COMPONENT_DENOISER = 1 << 0,
    COMPONENT_CLIP = 1 << 1,
    COMPONENT_SECOND_CLIP = 1 << 2,
    COMPONENT_T5 = 1 << 3,
    COMPONENT_VAE = 1 << 4,
    COMPONENT_ANY = (1 << 5) - 1,
};

/* How diffusers' tensor lies in the checkpoint's. Fused layers are stacked by rows. */
typedef enum {
    FUSED_WHOLE,
    FUSED_QUERY,
    FUSED_KEY,
    FUSED_VALUE,
    FUSED_MLP, /* the rows after the three above */
    FUSED_QUERY_KEY_VALUE,
    FUSED_TRANSPOSED,
    FUSED_SWAPPED,         /* the two halves of the rows change places */
    FUSED_SWAPPED_IF_LAST, /* the same in SD3's last block, where the layer has two parts rather than six */
} FusedPart;

typedef struct {
    char name[160];
    FusedPart fused_part;
    bool exact; /* false where only the start of the name is known, which still tells the block */
} OldMappedName;

/* From a layer's path within a component to the checkpoint's name for its weight. The path may be diffusers'
 * or the checkpoint's, with underscores for any of its dots. */
bool name_in_checkpoint(Family family, unsigned components, const char *path, OldMappedName *mapped);

/* From a checkpoint's tensor to diffusers' name, which starts with the component: "unet.". A fused tensor has
 * one for each `part_index`, counted from 0. */
bool name_in_diffusers(Family family, const char *key, int part_index, OldMappedName *mapped);
