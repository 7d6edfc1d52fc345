/* The blocks of a model: what the sliders stand for, and which tensors follow each. */
#pragma once

#include "base/error.h"
#include "family/family.h"
#include "family/names.h"

enum {
    MAX_BLOCKS = 256,
    NO_BLOCK = -1
};

typedef struct {
    char name[8];
    char about[56]; /* a few words on what it holds */
    uint64_t tensors, values;
} Block;

/* A plain value that outlives the model it was made from. */
typedef struct {
    Family family;
    int count;
    Block items[MAX_BLOCKS];
    size_t strays; /* tensors that fit no block, and so follow BASE or, without one, a neighbour */
} Blocks;

/* The blocks that every model of a family has. SD3 and unknown models add theirs in blocks_of_entries(). */
void blocks_of_family(Blocks *blocks, Family family);

typedef struct {
    const char *key;      /* the name as a full checkpoint spells it; models are matched by this */
    const Tensor *tensor; /* NULL where only the name is known */
    Part part;
} ModelTensor;

/* What model_blocks() does, for any names. */
void blocks_of_entries(Blocks *blocks, Family family, const ModelTensor *entries, size_t count,
                       int *assigned);

/* The length of a name before its number: 3 for "OUT04". */
size_t block_stem_length(const char *name);

/* Any letter case; "MID" is M00 and "IN4" is IN04. NO_BLOCK if there is none. */
int blocks_find(const Blocks *blocks, const char *name);

/* The same, but fails, listing the names. */
bool blocks_require(const Blocks *blocks, const char *name, int *index, Error *error);

/* Appends "BASE, IN00-IN11, M00, OUT00-OUT11". */
void blocks_describe(const Blocks *blocks, char *text, size_t size);

/* The same for those that have tensors. */
void blocks_describe_used(const Blocks *blocks, char *text, size_t size);

/* How many blocks each side of a UNet has, or 0 for another architecture. */
int blocks_unet_depth(Family family);

/* Whether all models of the family have the same blocks, so that a list's length has a meaning. */
bool blocks_are_fixed(Family family);

/* Without BASE, the VAE is not blended. */
bool blocks_have_base(Family family);

/* The index of the first block after BASE, or after the text encoders' own. */
int blocks_first_layer(Family family);
