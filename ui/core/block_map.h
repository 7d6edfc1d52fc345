/* A model's blocks in each scheme that it has, and how to carry weights from one scheme to another. A plain
 * value, so that the sliders need no model. */
#pragma once

#include "model/model.h"
#include "weights/weights.h"

enum {
    MAX_BLOCK_GROUPS = 3 * MAX_BLOCKS
};

/* The tensors that share a block in every scheme. */
typedef struct {
    int16_t block[SCHEME_COUNT];
    uint64_t values;
} BlockGroup;

/* A zeroed BlockMap has no blocks. */
typedef struct {
    BlockChoices choices;
    BlockGroup groups[MAX_BLOCK_GROUPS];
    int group_count; /* at the limit, no weights are carried exactly */
} BlockMap;

void block_map_of(BlockMap *map, const Model *model, Family family);

bool block_map_has(const BlockMap *map, BlockScheme scheme);
bool block_map_has_others(const BlockMap *map);

/* The scheme whose blocks have these names, or else the model's own. */
BlockScheme block_map_find(const BlockMap *map, const Blocks *blocks);

/* Returns whether every tensor keeps its weight. If not, a block gets that of most of its values, and
 * `mixed`, which may be NULL, names those blocks. */
bool block_map_carry(const BlockMap *map, BlockScheme from, const double *weights, BlockScheme to,
                     double *carried, Excerpt *mixed);

/* Weights, and the scheme that they are in. */
typedef struct {
    BlockScheme scheme;
    double values[MAX_BLOCKS];
} SchemeWeights;

/* These read weights as a step would. The context has the blocks that are shown, and the result is for those
 * unless only others can hold it exactly. */
bool block_map_parse(const BlockMap *map, const char *text, const WeightContext *context,
                     SchemeWeights *weights, Error *error);
bool block_map_load(const BlockMap *map, const Preset *preset, const WeightContext *context,
                    SchemeWeights *weights, Error *error);
