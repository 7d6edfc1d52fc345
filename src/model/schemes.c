/* Which other blocks than its own a model has, and which tensors follow each. */
#include "model/schemes.h"

#include "base/text.h"
#include "family/detect.h"

#include <string.h>

const Lora *lora_in_scheme(const Lora *lora, BlockScheme scheme, Arena *arena)
{
    if (scheme == SCHEME_OWN)
        return lora;
    Lora *copy = lora_with_blocks(lora, scheme_source(lora->family, scheme), arena);
    copy->blocks.family = lora->family;
    copy->blocks.scheme = scheme;
    return copy;
}

/* An unknown model's keys are its file's names, which may lack the denoiser's prefix. */
static const ModelTensor *entries_as(const Model *model, Family lender, Arena *arena)
{
    ModelTensor *entries = arena_copy(arena, model->entries, model->count * sizeof *entries);
    for (ModelTensor *entry = entries; entry < entries + model->count; entry++) {
        if (entry->part == PART_OTHER && family_has_denoiser_name(FAMILY_BIT(lender), entry->key)) {
            entry->key = arena_printf(arena, DENOISER_PREFIX "%s", entry->key);
            entry->part = PART_DENOISER;
        }
    }
    return entries;
}

void model_blocks_in(const Model *model, Family family, BlockScheme scheme, Blocks *blocks, int *assigned)
{
    if (scheme == SCHEME_OWN) {
        model_blocks(model, family, blocks, assigned);
        return;
    }
    Arena arena = {0};
    if (model->lora) {
        const Lora *lora = lora_in_scheme(model->lora, scheme, &arena);
        *blocks = lora->blocks;
        for (size_t i = 0; assigned && i < model->count; i++)
            assigned[i] = lora->members[i].module ? lora->members[i].module->block : NO_BLOCK;
    } else {
        Family source = scheme_source(family, scheme);
        blocks_of_entries(blocks, source, SIZE_FIXED,
                          scheme == SCHEME_BORROWED ? entries_as(model, source, &arena) : model->entries,
                          model->count, assigned);
        blocks->family = family;
        blocks->scheme = scheme;
    }
    arena_free(&arena);
}

/* The families with lists, and those with a BASE, have had their blocks all along. */
static bool was_always_known(Family family)
{
    if (family_traits(family)->path || blocks_are_fixed(family))
        return !family_traits(family)->path;
    Blocks blocks;
    blocks_of_family(&blocks, family);
    return blocks_find(&blocks, "BASE") == 0;
}

/* Whether the file names its numbered layers as their keys do, with or without the prefix. Only such files
 * were recognised before the name map was applied on opening. */
static bool has_native_layers(const Model *model)
{
    for (const ModelTensor *entry = model->entries; entry < model->entries + model->count; entry++) {
        const char *path = after_prefix(entry->key, DENOISER_PREFIX), *stored = entry->stored_name;
        const char *number = path && stored ? name_layer_number(path, &(int){0}) : NULL;
        if (!number)
            continue;
        stored += starts_with(stored, DENOISER_PREFIX) ? strlen(DENOISER_PREFIX) : 0;
        if (strncmp(stored, path, (size_t)(number - path)) != 0)
            return false;
    }
    return true;
}

static bool has_numbered_layers(const Model *model, Family family)
{
    if (family == FAMILY_UNKNOWN)
        return false; /* they are its own */
    bool was_recognised = was_always_known(family) || family_traits(family)->also_blocks_of != FAMILY_UNKNOWN;
    return !was_recognised || !(model->file.folder || has_native_layers(model));
}

/* It must differ from the model's own blocks, and some of its numbered blocks must have tensors. */
static void drop_unless_of_use(BlockChoices *choices, BlockScheme scheme)
{
    Blocks *blocks = &choices->of[scheme];
    bool used = false;
    for (const Block *block = blocks->items; block < blocks->items + blocks->count; block++)
        used |= block->tensors && block_is_numbered(block->name);
    if (!used || blocks_same_names(blocks, &choices->of[SCHEME_OWN]))
        blocks->count = 0;
}

/* A model that takes a list of all its blocks has the usual ones already. */
static bool may_borrow(const Blocks *own)
{
    Family lender = family_traits(own->family)->also_blocks_of;
    return lender != FAMILY_UNKNOWN && !family_list(own->family, own->count);
}

/* Whatever its family, a LoRA was taken for the lender's unless it reached deeper than that. */
static bool passed_for_lenders(const Lora *lora, Arena *arena)
{
    Family lender = scheme_source(lora->family, SCHEME_BORROWED);
    if (lender == FAMILY_UNKNOWN)
        return false;
    const Lora *placed = lora_among(lora, FAMILY_BIT(lender), arena);
    for (size_t i = 0; i < placed->count; i++)
        if (family_excludes(lender, placed->entries[i].key))
            return false;
    return true;
}

void lora_other_blocks(const Lora *lora, BlockChoices *choices)
{
    Arena arena = {0};
    Family family = lora->family;
    bool known = family != FAMILY_UNKNOWN, is_newer = !known || !was_always_known(family);
    bool has[SCHEME_COUNT] = {[SCHEME_NUMBERED] = known && is_newer,
                              [SCHEME_BORROWED] = is_newer && ((known && may_borrow(&lora->blocks)) ||
                                                               passed_for_lenders(lora, &arena))};
    for (BlockScheme scheme = SCHEME_OWN + 1; scheme < SCHEME_COUNT; scheme++) {
        choices->of[scheme].count = 0;
        if (has[scheme])
            choices->of[scheme] = lora_in_scheme(lora, scheme, &arena)->blocks;
        drop_unless_of_use(choices, scheme);
    }
    arena_free(&arena);
}

void model_other_blocks(const Model *model, BlockChoices *choices)
{
    Family family = choices->of[SCHEME_OWN].family;
    if (model->lora) {
        lora_other_blocks(model->lora, choices);
        return;
    }
    for (BlockScheme scheme = SCHEME_OWN + 1; scheme < SCHEME_COUNT; scheme++) {
        choices->of[scheme].count = 0;
        if (scheme == SCHEME_NUMBERED ? has_numbered_layers(model, family) : may_borrow(choices->of))
            model_blocks_in(model, family, scheme, &choices->of[scheme], NULL);
        drop_unless_of_use(choices, scheme);
    }
}
