/* The mapping between a tensor's key, which is its name in a full checkpoint, and its other spellings. */
#pragma once

#include "family/family.h"

/* Rows `first` to `first + count` of a tensor whose rows are cut into `total` equal runs. */
typedef struct {
    uint8_t first, count, total;
} RowShare;

static inline bool row_share_is_whole(RowShare share)
{
    return share.count == share.total;
}

typedef enum {
    TRANSFORM_NONE,
    TRANSFORM_TRANSPOSED,
    TRANSFORM_SWAPPED,        /* the two halves of the rows change places */
    TRANSFORM_SWAPPED_IF_TWO, /* the same, if the layer's weight has twice as many rows as columns */
    TRANSFORM_POINTWISE,      /* the native weight is a 1x1 convolution, and the other a matrix */
    TRANSFORM_FLAT,           /* the native tensor is a vector, and the other has `flat_rows` rows */
} Transform;

/* How a tensor in another spelling relates to the native one. At most one of the two shares is partial. */
typedef struct {
    RowShare of_native; /* partial where the native layer is fused */
    RowShare of_other;  /* partial where the other is */
    Transform transform;
    unsigned flat_rows;
} Arrangement;

#define SAME_ARRANGEMENT ((Arrangement){.of_native = {0, 1, 1}, .of_other = {0, 1, 1}})

static inline bool arrangement_is_same(const Arrangement *arrangement)
{
    return row_share_is_whole(arrangement->of_native) && row_share_is_whole(arrangement->of_other) &&
           arrangement->transform == TRANSFORM_NONE;
}

enum {
    MAPPED_NAME_BYTES = 256
};

typedef struct {
    char name[MAPPED_NAME_BYTES];
    Arrangement arrangement;
    const Component *component;
    bool native; /* the name that was given has the native path, though perhaps .weight for .scale */
} MappedName;

/* From a tensor's name within a component, in any spelling, to its key. An ending such as ".bias" is carried
 * over. A name that holds several native tensors has a key for each `nth`, counted from 0. What diffusers
 * keeps in a folder of its own, such as Anima's adapter, is found with that folder before its name. */
bool name_to_key(const Component *component, const char *name, int nth, MappedName *mapped);

/* From a key to diffusers' name, which starts with the folder: "unet.". A fused tensor has one for each
 * `nth`. */
bool name_from_key(Family family, const char *key, int nth, MappedName *mapped);

/* The same for a key that is known to be the component's. */
bool name_from_component(const Component *component, const char *key, int nth, MappedName *mapped);

/* A layer's path within a component, as LoRAs have it: in any spelling, and with underscores for any of its
 * dots. It is hashed once, and can then be tried on every family. */
typedef struct {
    const char *text;
    size_t length;
    uint32_t hash;
} LayerPath;

LayerPath layer_path(const char *text, size_t length);

/* To the key of the layer's weight, or of the tensor if it is no layer. `nth` is as above. */
bool layer_to_key(const Component *component, LayerPath path, int nth, MappedName *mapped);

/* For a layer that the family does not list: the start of its key, which still tells its block. */
bool layer_to_key_start(const Component *component, const char *path, MappedName *mapped);
