/* The blocks of a model: what the sliders stand for, and which tensors follow each. */
#pragma once

#include "base/error.h"
#include "base/text.h"
#include "family/family.h"

enum {
    MAX_BLOCKS = 256,
    NO_BLOCK = -1
};

typedef struct {
    char name[BLOCK_NAME_BYTES];
    char about[56];   /* a few words on what it holds */
    bool is_parallel; /* its series runs beside the one before, rather than after it */
    uint64_t tensors, values;
} Block;

/* Which blocks a model's weights are written for. Where a list's length fits several, the order is the
 * numbered layers, the borrowed blocks, and its own. */
typedef enum {
    SCHEME_OWN,
    SCHEME_NUMBERED, /* BASE and the numbered layers, as if its family were unknown */
    SCHEME_BORROWED, /* those of the family that it was once taken for */
    SCHEME_COUNT
} BlockScheme;

/* A plain value that outlives the model it was made from. */
typedef struct {
    Family family; /* the model's, whatever the scheme */
    BlockScheme scheme;
    int count;
    Block items[MAX_BLOCKS];
    size_t strays; /* tensors that fit no block, and so follow the first or, if that is a text encoder, a
                      neighbour */
} Blocks;

/* One model's blocks in each scheme. A scheme that it does not have has none. */
typedef struct {
    Blocks of[SCHEME_COUNT];
} BlockChoices;

/* The family whose blocks a scheme takes, and so whose lists and layout. */
Family scheme_source(Family family, BlockScheme scheme);
Family blocks_source(const Blocks *blocks);

/* For messages: "Wan models", or "the numbered layers". */
Excerpt blocks_owner(const Blocks *blocks);

bool blocks_same_names(const Blocks *a, const Blocks *b);

/* The blocks of a family's largest usual model. FAMILY_UNKNOWN has only BASE. */
void blocks_of_family(Blocks *blocks, Family family);

typedef struct {
    const char *key;      /* the name as a full checkpoint spells it; models are matched by this */
    const Tensor *tensor; /* NULL where only the name is known */
    Part part;
    const char *stored_name; /* what its file calls it, or its first part; NULL if that is the key */
} ModelTensor;

/* How long a series of blocks is. A UNet's always has its usual length. */
typedef enum {
    SIZE_AS_FOUND, /* for a checkpoint; but in a family with lists, no shorter than those need */
    SIZE_USUAL, /* for a LoRA, which may leave out the last layers: that of the smallest model that it fits */
    SIZE_FIXED, /* as blocks_of_family() has it */
} BlockSizing;

/* What model_blocks() does, for any names. With FAMILY_UNKNOWN, the blocks are the numbered layers. */
void blocks_of_entries(Blocks *blocks, Family family, BlockSizing sizing, const ModelTensor *entries,
                       size_t count, int *assigned);

/* The length of a name before its number: 3 for "OUT04". */
size_t block_stem_length(const char *name);

/* "T5" is a name rather than a layer's number, which has two digits at least. */
bool block_is_numbered(const char *name);
bool blocks_in_one_series(const char *a, const char *b);

/* Any letter case; "MID" is M00 and "IN4" is IN04. NO_BLOCK if there is none. */
int blocks_find(const Blocks *blocks, const char *name);

/* The same, but fails, listing the names. */
bool blocks_require(const Blocks *blocks, const char *name, int *index, Error *error);

/* Appends "BASE, IN00-IN11, M00, OUT00-OUT11". */
void blocks_describe(const Blocks *blocks, char *text, size_t size);

/* The same for a family's largest usual model, with the series that have no usual length. */
void blocks_describe_family(Family family, char *text, size_t size);

/* The same for those that have tensors. */
void blocks_describe_used(const Blocks *blocks, char *text, size_t size);

/* How many blocks each side of a UNet has, or 0 for another architecture. */
int blocks_unet_depth(Family family);

/* Whether all models of the family have the same blocks, so that a list's length has a meaning. */
bool blocks_are_fixed(Family family);

/* Whether the first block holds all that is not the denoiser. Without one, the VAE is not blended. */
bool blocks_have_base(Family family);

/* The index of the first block after BASE, or after the text encoders' own. */
int blocks_first_layer(Family family);
