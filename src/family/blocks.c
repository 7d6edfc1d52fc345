/* Lists each family's blocks, and assigns tensors to them by name. */
#include "family/blocks.h"

#include "base/memory.h"
#include "base/text.h"
#include "family/internal.h"

#include <assert.h>
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Where each of a family's rules has its blocks. */
typedef struct {
    int first[MAX_BLOCK_RULES], count[MAX_BLOCK_RULES];
    int catch_all;
} BlockPlaces;

Family scheme_source(Family family, BlockScheme scheme)
{
    if (scheme != SCHEME_BORROWED)
        return scheme == SCHEME_OWN ? family : FAMILY_UNKNOWN;
    Family lender = family_traits(family)->also_blocks_of;
    return lender != FAMILY_UNKNOWN ? lender : family_traits(FAMILY_UNKNOWN)->also_blocks_of;
}

Family blocks_source(const Blocks *blocks)
{
    return scheme_source(blocks->family, blocks->scheme);
}

Excerpt blocks_owner(const Blocks *blocks)
{
    Excerpt owner = {""};
    if (blocks->scheme == SCHEME_NUMBERED)
        append(owner.text, sizeof owner.text, "the numbered layers");
    else
        append(owner.text, sizeof owner.text, blocks->scheme == SCHEME_OWN ? "%s models" : "%s's blocks",
               family_label(blocks_source(blocks)));
    return owner;
}

bool blocks_same_names(const Blocks *a, const Blocks *b)
{
    bool same = a->count == b->count;
    for (int i = 0; same && i < a->count; i++)
        same = strcmp(a->items[i].name, b->items[i].name) == 0;
    return same;
}

int blocks_unet_depth(Family family)
{
    return family_traits(family)->is_unet ? family_description(family)->blocks[1].counts[0] : 0;
}

bool blocks_are_fixed(Family family)
{
    return family_traits(family)->list_count > 0;
}

bool blocks_have_base(Family family)
{
    return family == FAMILY_UNKNOWN || family_description(family)->blocks->holds == HOLDS_REST;
}

int blocks_first_layer(Family family)
{
    int first = 1;
    while (family != FAMILY_UNKNOWN && family_description(family)->blocks[first].holds != HOLDS_DENOISER)
        first++;
    return first;
}

/* A negative number adds a block without one. */
static Block *add(Blocks *blocks, const char *stem, int number, const char *about)
{
    assert(blocks->count < MAX_BLOCKS);
    Block *block = &blocks->items[blocks->count++];
    append(block->name, sizeof block->name, number < 0 ? "%s" : "%s%02d", stem, number);
    append(block->about, sizeof block->about, "%s", about);
    return block;
}

const BlockRule *block_rule_within(const FamilyDescription *description, const BlockRule *rule, int *number)
{
    for (const BlockRule *earlier = description->blocks; !rule->is_series && earlier < rule; earlier++) {
        const char *rest = after_prefix(rule->name, earlier->name);
        if (rest && (earlier->is_series ? isdigit((unsigned char)*rest) : !*rest)) {
            *number = (int)strtol(rest, NULL, 10);
            return earlier;
        }
    }
    return NULL;
}

const BlockRule *block_rule_of(const FamilyDescription *description, const char *key, int *number)
{
    const char *name = pattern_subject(key), *furthest = name;
    const BlockRule *best = NULL;
    for (const BlockRule *rule = description->blocks; rule < description->blocks + description->block_count;
         rule++) {
        for (const char *const *pattern = rule->patterns; *pattern; pattern++) {
            int found;
            const char *rest =
                **pattern == *name || strchr("#{*", **pattern) ? pattern_match(*pattern, name, &found) : NULL;
            if (rest && rest > furthest) {
                furthest = rest;
                best = rule;
                *number = rule->is_series ? found : 0;
            }
        }
    }
    return best;
}

/* `found` is one more than the highest number that the model has in the series. */
static int series_length(const FamilyDescription *description, const BlockRule *rule, BlockSizing sizing,
                         int found)
{
    const int *usual = rule->counts;
    if (description->traits.is_unet || (sizing == SIZE_FIXED && description->traits.list_count))
        return *usual;
    if (sizing == SIZE_AS_FOUND)
        return description->traits.list_count ? MAX(found, *usual) : found;
    while (*usual && (sizing == SIZE_FIXED ? usual[1] : *usual < found))
        usual++;
    return MAX(found, *usual);
}

static void add_blocks(Blocks *blocks, BlockSizing sizing, const int *found, BlockPlaces *places)
{
    const FamilyDescription *description = family_description(blocks->family);
    places->catch_all = NO_BLOCK;
    for (int i = 0, count = (int)description->block_count; i < count; i++) {
        const BlockRule *rule = &description->blocks[i];
        int number;
        const BlockRule *earlier = block_rule_within(description, rule, &number);
        int at = earlier ? (int)(earlier - description->blocks) : 0;
        if (earlier && number < places->count[at]) {
            places->first[i] = places->first[at] + number;
            places->count[i] = 1;
            continue;
        }
        int room = MAX_BLOCKS - blocks->count - (count - 1 - i); /* leaves one for each later rule */
        places->first[i] = blocks->count;
        places->count[i] =
            rule->is_series ? MIN(series_length(description, rule, sizing, found[i]), room) : 1;
        if (places->catch_all == NO_BLOCK && !rule->is_series && rule->holds != HOLDS_TEXT_ENCODER)
            places->catch_all = blocks->count;
        const char *const *about = rule->about;
        for (number = 0; number < places->count[i]; number++) {
            add(blocks, rule->name, rule->is_series ? number : -1, *about ? *about : "")->is_parallel =
                rule->is_parallel;
            about += *about && about[1];
        }
    }
}

static bool is_never_blended(const ModelTensor *entry)
{
    return entry->part == PART_SCHEDULE || entry->part == PART_MARKER;
}

/* A layer past the end of its series follows the last of that series, unless there is a block for the rest.
 */
static int place(Blocks *blocks, const BlockPlaces *places, const ModelTensor *entry, int rule, int number)
{
    bool has_base = blocks_have_base(blocks->family);
    if (rule >= 0 && number < places->count[rule])
        return places->first[rule] + number;
    if (entry->part != PART_DENOISER && (has_base || entry->part != PART_OTHER))
        return has_base || entry->part == PART_TEXT_ENCODER ? 0 : NO_BLOCK;
    blocks->strays++;
    return rule >= 0 && !has_base && places->count[rule] ? places->first[rule] + places->count[rule] - 1
                                                         : places->catch_all;
}

static void assign_by_rules(Blocks *blocks, BlockSizing sizing, const ModelTensor *entries, size_t count,
                            int *assigned)
{
    const FamilyDescription *description = family_description(blocks->family);
    int found[MAX_BLOCK_RULES] = {0}, *numbers = xcalloc(count + 1, sizeof *numbers);
    for (size_t i = 0; i < count; i++) {
        const BlockRule *rule = block_rule_of(description, entries[i].key, &numbers[i]);
        bool fits = rule && (entries[i].part == PART_DENOISER) == (rule->holds == HOLDS_DENOISER);
        assigned[i] = fits ? (int)(rule - description->blocks) : -1;
        if (fits && numbers[i] < MAX_BLOCKS)
            found[assigned[i]] = MAX(found[assigned[i]], numbers[i] + 1);
    }
    BlockPlaces places;
    add_blocks(blocks, sizing, found, &places);
    for (size_t i = 0; i < count; i++)
        assigned[i] = is_never_blended(&entries[i])
                          ? NO_BLOCK
                          : place(blocks, &places, &entries[i], assigned[i], numbers[i]);
    free(numbers);
}

/* A numbered layer is a stored name up to its first number: "encoder.layer.3". */
typedef struct {
    const char *name;
    int stack_length; /* of the part before the number */
    int number;
} NumberedLayer;

typedef struct {
    NumberedLayer *items;
    size_t count;
} NumberedLayers;

static bool find_layer(const ModelTensor *entry, NumberedLayer *layer)
{
    if (entry->part != PART_OTHER && entry->part != PART_DENOISER)
        return false;
    const char *name = entry->stored_name ? entry->stored_name : entry->key;
    int number;
    const char *digits = name_layer_number(name, &number);
    if (digits)
        *layer = (NumberedLayer){name, (int)(digits - name), number};
    return digits != NULL;
}

static int compare_stacks(const NumberedLayer *a, const NumberedLayer *b)
{
    int order = memcmp(a->name, b->name, (size_t)MIN(a->stack_length, b->stack_length));
    return order ? order : a->stack_length - b->stack_length;
}

static int compare_layers(const void *a, const void *b)
{
    int order = compare_stacks(a, b);
    return order ? order : ((const NumberedLayer *)a)->number - ((const NumberedLayer *)b)->number;
}

/* A block for each distinct layer, as far as they fit after BASE. */
static void add_layers(Blocks *blocks, const ModelTensor *entries, size_t count, NumberedLayers *layers)
{
    NumberedLayer *items = layers->items = xcalloc(count + 1, sizeof *items);
    size_t found = 0;
    for (size_t i = 0; i < count; i++)
        found += find_layer(&entries[i], &items[found]);
    qsort(items, found, sizeof *items, compare_layers);
    for (size_t i = 0; i < found && layers->count < MAX_BLOCKS - 1; i++)
        if (i == 0 || compare_layers(&items[layers->count - 1], &items[i]) != 0)
            items[layers->count++] = items[i];

    /* With several stacks the layers' own numbers would repeat. */
    bool one_stack = found && compare_stacks(&items[0], &items[layers->count - 1]) == 0;
    for (size_t i = 0; i < layers->count; i++) {
        Block *block = add(blocks, "L", one_stack ? items[i].number : (int)i, "");
        append(block->about, sizeof block->about, "%.*s%d", items[i].stack_length, items[i].name,
               items[i].number);
    }
}

static void assign_by_layers(Blocks *blocks, const ModelTensor *entries, size_t count, int *assigned)
{
    NumberedLayers layers = {0};
    add(blocks, "BASE", -1, "outside the numbered layers");
    add_layers(blocks, entries, count, &layers);
    for (size_t i = 0; i < count; i++) {
        NumberedLayer layer;
        bool numbered = find_layer(&entries[i], &layer);
        const NumberedLayer *found =
            numbered ? bsearch(&layer, layers.items, layers.count, sizeof layer, compare_layers) : NULL;
        blocks->strays += numbered && !found;
        assigned[i] = found ? 1 + (int)(found - layers.items) : is_never_blended(&entries[i]) ? NO_BLOCK : 0;
    }
    free(layers.items);
}

void blocks_of_entries(Blocks *blocks, Family family, BlockSizing sizing, const ModelTensor *entries,
                       size_t count, int *assigned)
{
    int *own = assigned ? NULL : xcalloc(count + 1, sizeof *own), *block_of = assigned ? assigned : own;
    *blocks = (Blocks){.family = family};
    if (family == FAMILY_UNKNOWN)
        assign_by_layers(blocks, entries, count, block_of);
    else
        assign_by_rules(blocks, sizing, entries, count, block_of);
    for (size_t i = 0; i < count; i++) {
        const Tensor *tensor = entries[i].tensor;
        if (block_of[i] != NO_BLOCK && tensor && dtype_is_computable(tensor->dtype)) {
            blocks->items[block_of[i]].tensors++;
            blocks->items[block_of[i]].values += tensor->elements;
        }
    }
    free(own);
}

void blocks_of_family(Blocks *blocks, Family family)
{
    blocks_of_entries(blocks, family, SIZE_FIXED, NULL, 0, NULL);
}

size_t block_stem_length(const char *name)
{
    return strcspn(name, "0123456789");
}

bool block_is_numbered(const char *name)
{
    return strlen(name) >= block_stem_length(name) + 2;
}

bool blocks_in_one_series(const char *a, const char *b)
{
    size_t length = block_stem_length(a);
    return a[length] && b[block_stem_length(b)] && length == block_stem_length(b) &&
           strncasecmp(a, b, length) == 0;
}

int blocks_find(const Blocks *blocks, const char *name)
{
    if (strcasecmp(name, "MID") == 0 || strcasecmp(name, "MID00") == 0)
        name = "M00";
    char *end;
    long number = strtol(name + block_stem_length(name), &end, 10);
    for (int i = 0; i < blocks->count; i++) {
        const char *candidate = blocks->items[i].name;
        if (strcasecmp(name, candidate) == 0 ||
            (!*end && blocks_in_one_series(name, candidate) &&
             number == strtol(candidate + block_stem_length(candidate), NULL, 10)))
            return i;
    }
    return NO_BLOCK;
}

static void describe(const Blocks *blocks, bool all, char *text, size_t size)
{
    const char *separator = "";
    for (int first = 0, last; first < blocks->count; first = last + 1) {
        const char *name = blocks->items[first].name;
        last = first;
        if (!all && !blocks->items[first].tensors)
            continue;
        while (last + 1 < blocks->count && (all || blocks->items[last + 1].tensors) &&
               blocks_in_one_series(name, blocks->items[last + 1].name))
            last++;
        append(text, size, "%s%s", separator, name);
        if (last > first)
            append(text, size, "-%s", blocks->items[last].name);
        separator = ", ";
    }
}

void blocks_describe(const Blocks *blocks, char *text, size_t size)
{
    describe(blocks, true, text, size);
}

void blocks_describe_used(const Blocks *blocks, char *text, size_t size)
{
    describe(blocks, false, text, size);
}

void blocks_describe_family(Family family, char *text, size_t size)
{
    const FamilyDescription *description = family_description(family);
    Blocks blocks;
    blocks_of_family(&blocks, family);
    blocks_describe(&blocks, text, size);
    for (size_t i = 0; i < description->block_count; i++)
        if (description->blocks[i].is_series && !*description->blocks[i].counts)
            append(text, size, ", and any number of %s", description->blocks[i].name);
}

bool blocks_require(const Blocks *blocks, const char *name, int *index, Error *error)
{
    *index = blocks_find(blocks, name);
    if (*index != NO_BLOCK)
        return true;
    error_set(error, ERROR_FAILED, "no block is named \"%s\"; %s have ", name, blocks_owner(blocks).text);
    blocks_describe(blocks, error->message, sizeof error->message);
    return false;
}
