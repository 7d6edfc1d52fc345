/* Finds which blocks of a model's schemes share tensors, and carries weights along that. */
#include "ui/core/block_map.h"

#include "base/memory.h"
#include "model/schemes.h"

#include <stdlib.h>
#include <string.h>

bool block_map_has(const BlockMap *map, BlockScheme scheme)
{
    return map->choices.of[scheme].count > 0;
}

bool block_map_has_others(const BlockMap *map)
{
    return block_map_has(map, SCHEME_NUMBERED) || block_map_has(map, SCHEME_BORROWED);
}

static void add_to_group(BlockMap *map, BlockGroup tensor)
{
    int at = map->group_count - 1; /* neighbours are mostly alike */
    while (at >= 0 && memcmp(map->groups[at].block, tensor.block, sizeof tensor.block) != 0)
        at--;
    if (at >= 0)
        map->groups[at].values += tensor.values;
    else if (map->group_count < MAX_BLOCK_GROUPS)
        map->groups[map->group_count++] = tensor;
}

void block_map_of(BlockMap *map, const Model *model, Family family)
{
    map->group_count = 0;
    model_blocks(model, family, &map->choices.of[SCHEME_OWN], NULL);
    model_other_blocks(model, &map->choices);
    if (!block_map_has_others(map))
        return;
    int *assigned[SCHEME_COUNT];
    for (BlockScheme scheme = 0; scheme < SCHEME_COUNT; scheme++) {
        assigned[scheme] = xcalloc(model->count + 1, sizeof(int));
        if (block_map_has(map, scheme))
            model_blocks_in(model, family, scheme, &map->choices.of[scheme], assigned[scheme]);
    }
    for (size_t i = 0; i < model->count; i++) {
        BlockGroup tensor = {.values = model->entries[i].tensor->elements};
        for (BlockScheme scheme = 0; scheme < SCHEME_COUNT; scheme++)
            tensor.block[scheme] = (int16_t)assigned[scheme][i];
        if (dtype_is_computable(model->entries[i].tensor->dtype))
            add_to_group(map, tensor);
    }
    for (BlockScheme scheme = 0; scheme < SCHEME_COUNT; scheme++)
        free(assigned[scheme]);
}

BlockScheme block_map_find(const BlockMap *map, const Blocks *blocks)
{
    for (BlockScheme scheme = SCHEME_OWN + 1; scheme < SCHEME_COUNT; scheme++)
        if (block_map_has(map, scheme) && blocks_same_names(&map->choices.of[scheme], blocks))
            return scheme;
    return SCHEME_OWN;
}

/* A block without tensors follows its namesake, or else the first block. */
bool block_map_carry(const BlockMap *map, BlockScheme from, const double *weights, BlockScheme to,
                     double *carried, Excerpt *mixed)
{
    const Blocks *source = &map->choices.of[from];
    Blocks target = map->choices.of[to];
    const BlockGroup *end = map->groups + map->group_count;
    uint64_t most[MAX_BLOCKS] = {0};
    for (const BlockGroup *group = map->groups; group < end; group++) {
        int old = group->block[from], new = group->block[to];
        if (old != NO_BLOCK && new != NO_BLOCK && group->values > most[new]) {
            most[new] = group->values;
            carried[new] = weights[old];
        }
    }
    for (int i = 0; i < target.count; i++) {
        if (!most[i])
            carried[i] = weights[MAX(blocks_find(source, target.items[i].name), 0)];
        target.items[i].tensors = 0;
    }
    bool exact = map->group_count < MAX_BLOCK_GROUPS;
    for (const BlockGroup *group = map->groups; group < end; group++) {
        int old = group->block[from], new = group->block[to];
        if (old == NO_BLOCK || new == NO_BLOCK ? old == new : weights[old] == carried[new])
            continue;
        exact = false;
        target.items[MAX(new, 0)].tensors++;
    }
    if (mixed) {
        *mixed->text = '\0';
        blocks_describe_used(&target, mixed->text, sizeof mixed->text);
    }
    return exact;
}

/* One of the two. */
typedef struct {
    const char *text;
    const Preset *preset;
} WeightSource;

/* Names alone change the weights that are shown, so those must have the same meaning in the scheme. */
static WeightContext context_in(const BlockMap *map, const WeightContext *shown, BlockScheme scheme,
                                double *start)
{
    WeightContext context = *shown;
    if (scheme != shown->blocks->scheme) {
        context.blocks = &map->choices.of[scheme];
        context.start =
            shown->start && block_map_carry(map, shown->blocks->scheme, shown->start, scheme, start, NULL)
                ? start
                : NULL;
    }
    return context;
}

static BlockScheme choose(const BlockMap *map, WeightSource source, const WeightContext *shown)
{
    WeightFit fits[SCHEME_COUNT] = {FIT_NOT};
    double start[MAX_BLOCKS];
    for (BlockScheme scheme = 0; scheme < SCHEME_COUNT; scheme++) {
        if (!block_map_has(map, scheme))
            continue;
        WeightContext context = context_in(map, shown, scheme, start);
        fits[scheme] = source.preset ? weights_fit_preset(source.preset, context.blocks)
                                     : weights_fit(source.text, &context);
    }
    BlockScheme best = weights_best_fit(fits), present = shown->blocks->scheme;
    return fits[present] >= FIT_BY_NAME || fits[best] == FIT_NOT ? present : best;
}

static bool read_weights(const BlockMap *map, WeightSource source, const WeightContext *shown,
                         SchemeWeights *weights, Error *error)
{
    double start[MAX_BLOCKS];
    SchemeWeights carried = {.scheme = shown->blocks->scheme};
    weights->scheme = block_map_has_others(map) ? choose(map, source, shown) : carried.scheme;
    WeightContext context = context_in(map, shown, weights->scheme, start);
    if (source.preset ? !weights_from_preset(source.preset, &context, weights->values, error)
                      : !weights_parse(source.text, &context, weights->values, error))
        return false;
    if (carried.scheme == SCHEME_OWN && weights->scheme != SCHEME_OWN &&
        block_map_carry(map, weights->scheme, weights->values, SCHEME_OWN, carried.values, NULL))
        *weights = carried;
    return true;
}

bool block_map_parse(const BlockMap *map, const char *text, const WeightContext *context,
                     SchemeWeights *weights, Error *error)
{
    return read_weights(map, (WeightSource){.text = text}, context, weights, error);
}

bool block_map_load(const BlockMap *map, const Preset *preset, const WeightContext *context,
                    SchemeWeights *weights, Error *error)
{
    return read_weights(map, (WeightSource){.preset = preset}, context, weights, error);
}
