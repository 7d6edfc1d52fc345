/* Lists each family's blocks, and assigns tensors to them by name. */
#include "family/blocks.h"

#include "base/memory.h"
#include "base/text.h"

#include <assert.h>
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_SERIES = 2,
    MAX_LAYER_NUMBER = 99999
};

/* A transformer's numbered blocks of one kind. */
typedef struct {
    const char *stem, *prefix, *about;
    int count; /* 0 where each model has its own number, and then there is no other series */
} Series;

/* A UNet has a depth, a transformer has series, and an unknown model neither. */
typedef struct {
    int unet_depth;
    Series series[MAX_SERIES + 1]; /* ends with a NULL stem */
    bool lacks_base;               /* CLIP and T5 have a block each, and the VAE has none */
} Architecture;

static const Architecture architectures[FAMILY_COUNT] = {
    [FAMILY_SD1] = {.unet_depth = 12},
    [FAMILY_SD2] = {.unet_depth = 12},
    [FAMILY_SDXL] = {.unet_depth = 9},
    [FAMILY_SD3] = {.series = {{"J", "joint_blocks.", "separate image and text streams", 0}}},
    [FAMILY_FLUX] = {.series = {{"D", "double_blocks.", "separate image and text streams", 19},
                                {"S", "single_blocks.", "one stream for image and text", 38}},
                     .lacks_base = true},
};

int blocks_unet_depth(Family family)
{
    return architectures[family].unet_depth;
}

bool blocks_are_fixed(Family family)
{
    return architectures[family].unet_depth || architectures[family].series->count;
}

bool blocks_have_base(Family family)
{
    return !architectures[family].lacks_base;
}

int blocks_first_layer(Family family)
{
    return blocks_have_base(family) ? 1 : 2;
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

static void add_unet(Blocks *blocks, int depth)
{
    static const char *const levels[] = {"full resolution", "1/2 resolution", "1/4 resolution",
                                         "1/8 resolution"};
    add(blocks, "BASE", -1, "text encoder and VAE");
    for (int i = 0; i < depth; i++)
        add(blocks, "IN", i, i ? levels[i / 3] : "first convolution, time embedding");
    add(blocks, "M", 0, "middle of the UNet");
    for (int i = 0; i < depth; i++)
        add(blocks, "OUT", i,
            i < depth - 1 ? levels[(depth - 1 - i) / 3] : "full resolution, last convolution");
}

static void add_transformer(Blocks *blocks, int own_count)
{
    if (blocks_have_base(blocks->family)) {
        add(blocks, "BASE", -1, "text encoders and VAE");
    } else {
        add(blocks, "CLIP", -1, "CLIP text encoder");
        add(blocks, "T5", -1, "T5 text encoder");
    }
    add(blocks, "IN", -1, "input embeddings");
    for (const Series *series = architectures[blocks->family].series; series->stem; series++)
        for (int i = 0; i < (series->count ? series->count : own_count); i++)
            add(blocks, series->stem, i, series->about);
    add(blocks, "OUT", -1, "final layer");
}

static void start(Blocks *blocks, Family family, int own_count)
{
    *blocks = (Blocks){.family = family};
    if (blocks_unet_depth(family))
        add_unet(blocks, blocks_unet_depth(family));
    else if (family == FAMILY_UNKNOWN)
        add(blocks, "BASE", -1, "outside the numbered layers");
    else
        add_transformer(blocks, own_count);
}

void blocks_of_family(Blocks *blocks, Family family)
{
    start(blocks, family, 0);
}

/* The N of "PREFIX" "N." if it is below the limit, else -1. */
static int number_after(const char *name, const char *prefix, int limit)
{
    const char *digits = after_prefix(name, prefix);
    if (!digits || !isdigit((unsigned char)*digits))
        return -1;
    char *end;
    long number = strtol(digits, &end, 10);
    return *end == '.' && number < limit ? (int)number : -1;
}

/* The order is BASE, the input blocks, M00 and the output blocks. */
static int unet_block(const char *name, int depth)
{
    int input = number_after(name, "input_blocks.", depth);
    int output = number_after(name, "output_blocks.", depth);
    if (input >= 0)
        return 1 + input;
    if (output >= 0)
        return 2 + depth + output;
    if (starts_with(name, "middle_block."))
        return 1 + depth;
    if (starts_with(name, "time_embed.") || starts_with(name, "label_emb."))
        return 1;
    return starts_with(name, "out.") ? 1 + 2 * depth : NO_BLOCK;
}

static int transformer_block(const Blocks *blocks, const char *name)
{
    int in = blocks_first_layer(blocks->family), first = in + 1, out = blocks->count - 1;
    for (const Series *series = architectures[blocks->family].series; series->stem; series++) {
        int number = number_after(name, series->prefix, series->count ? series->count : out - first);
        if (number >= 0)
            return first + number;
        first += series->count;
    }
    if (starts_with(name, "final_layer."))
        return out;
    bool embedding = !strstr(name, "_blocks.") && family_has_denoiser_name(FAMILY_BIT(blocks->family), name);
    return embedding ? in : NO_BLOCK;
}

/* A numbered layer of an unknown model is a name up to its first number: "encoder.layer.3". */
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
    for (const char *word = entry->key, *dot; (dot = strchr(word, '.')); word = dot + 1) {
        *layer =
            (NumberedLayer){entry->key, (int)(word - entry->key), number_after(word, "", MAX_LAYER_NUMBER)};
        if (layer->number >= 0)
            return true;
    }
    return false;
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

/* Without BASE, a layer past the end of its series follows the last of that series, and any other weight the
 * input embeddings. */
static int stray_block(const Blocks *blocks, const char *key)
{
    const char *name = after_prefix(key, DENOISER_PREFIX);
    int in = blocks_first_layer(blocks->family), last = in;
    for (const Series *series = architectures[blocks->family].series; name && series->stem; series++) {
        last += series->count;
        if (starts_with(name, series->prefix))
            return last;
    }
    return in;
}

static int assign(Blocks *blocks, const NumberedLayers *layers, const ModelTensor *entry)
{
    if (entry->part == PART_SCHEDULE || entry->part == PART_MARKER || entry->part == PART_SCALE)
        return NO_BLOCK;
    bool has_base = blocks_have_base(blocks->family);
    int rest = has_base ? 0 : NO_BLOCK;
    int block, depth = blocks_unet_depth(blocks->family);
    if (blocks->family == FAMILY_UNKNOWN) {
        NumberedLayer layer;
        if (!layers->items || !find_layer(entry, &layer))
            return rest;
        const NumberedLayer *found =
            bsearch(&layer, layers->items, layers->count, sizeof layer, compare_layers);
        block = found ? 1 + (int)(found - layers->items) : NO_BLOCK;
    } else if (entry->part == PART_DENOISER) {
        const char *name = entry->key + strlen(DENOISER_PREFIX);
        block = depth ? unet_block(name, depth) : transformer_block(blocks, name);
    } else if (!has_base && entry->part == PART_TEXT_ENCODER) {
        block = strstr(entry->key, ".t5") ? 1 : 0;
    } else if (!has_base && entry->part == PART_OTHER) {
        block = NO_BLOCK;
    } else {
        return rest;
    }
    blocks->strays += block == NO_BLOCK;
    return block != NO_BLOCK ? block : has_base ? rest : stray_block(blocks, entry->key);
}

/* For a transformer whose models differ in their number of blocks; else 0. */
static int count_own_blocks(Family family, const ModelTensor *entries, size_t count)
{
    const Series *series = architectures[family].series;
    int own_count = 0, most = MAX_BLOCKS - blocks_first_layer(family) - 2; /* less IN and OUT */
    for (size_t i = 0; series->stem && !series->count && i < count; i++) {
        const char *name = after_prefix(entries[i].key, DENOISER_PREFIX);
        int number = name ? number_after(name, series->prefix, most) : -1;
        own_count = MAX(own_count, number + 1);
    }
    return own_count;
}

void blocks_of_entries(Blocks *blocks, Family family, const ModelTensor *entries, size_t count, int *assigned)
{
    start(blocks, family, count_own_blocks(family, entries, count));
    NumberedLayers layers = {0};
    if (family == FAMILY_UNKNOWN)
        add_layers(blocks, entries, count, &layers);

    for (size_t i = 0; i < count; i++) {
        const ModelTensor *entry = &entries[i];
        int block = assign(blocks, &layers, entry);
        if (assigned)
            assigned[i] = block;
        if (block != NO_BLOCK && entry->tensor && dtype_is_computable(entry->tensor->dtype)) {
            blocks->items[block].tensors++;
            blocks->items[block].values += entry->tensor->elements;
        }
    }
    free(layers.items);
}

size_t block_stem_length(const char *name)
{
    return strcspn(name, "0123456789");
}

static bool same_numbered_stem(const char *a, const char *b)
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
            (!*end && same_numbered_stem(name, candidate) &&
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
               same_numbered_stem(name, blocks->items[last + 1].name))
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

bool blocks_require(const Blocks *blocks, const char *name, int *index, Error *error)
{
    *index = blocks_find(blocks, name);
    if (*index != NO_BLOCK)
        return true;
    error_set(error, ERROR_FAILED, "no block is named \"%s\"; %s models have ", name,
              family_label(blocks->family));
    blocks_describe(blocks, error->message, sizeof error->message);
    return false;
}
