/* The mapping between a checkpoint's tensor names and diffusers' names, by rule. */
#pragma once

#include "model/family.h"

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
    PORTION_WHOLE,
    PORTION_QUERY,
    PORTION_KEY,
    PORTION_VALUE,
    PORTION_MLP, /* the rows after the three above */
    PORTION_QUERY_KEY_VALUE,
    PORTION_TRANSPOSED,
    PORTION_SWAPPED,         /* the two halves of the rows change places */
    PORTION_SWAPPED_IF_LAST, /* the same in SD3's last block, where the layer has two parts rather than six */
} Portion;

typedef struct {
    char name[160];
    Portion portion;
    bool exact; /* false where only the start of the name is known, which still tells the block */
} Alias;

/* From a layer's path within a component to the checkpoint's name for its weight. The path may be diffusers'
 * or the checkpoint's, with underscores for any of its dots. */
bool alias_in_checkpoint(Family family, unsigned components, const char *path, Alias *alias);

/* From a checkpoint's tensor to diffusers' name, which starts with the component: "unet.". A fused tensor has
 * one for each `piece`, counted from 0. */
bool alias_in_diffusers(Family family, const char *key, int piece, Alias *alias);
