#include "model/blocks.h"

#include "base/text.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    FLUX_DOUBLE = 19,
    FLUX_SINGLE = 38,
    MAX_LAYER_NUMBER = 99999
};

int blocks_unet_depth(Family family)
{
    return family == FAMILY_SDXL ? 9 : family == FAMILY_SD1 || family == FAMILY_SD2 ? 12 : 0;
}

/* A negative number adds a block without one. */
static Block *add(Blocks *blocks, const char *stem, int number, const char *about)
{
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

static void add_transformer(Blocks *blocks, int joint_blocks)
{
    bool flux = blocks->family == FAMILY_FLUX;
    if (flux) {
        add(blocks, "CLIP", -1, "CLIP text encoder");
        add(blocks, "T5", -1, "T5 text encoder");
    } else {
        add(blocks, "BASE", -1, "text encoders and VAE");
    }
    add(blocks, "IN", -1, "input embeddings");
    for (int i = 0; i < (flux ? FLUX_DOUBLE : joint_blocks); i++)
        add(blocks, flux ? "D" : "J", i, "separate image and text streams");
    for (int i = 0; flux && i < FLUX_SINGLE; i++)
        add(blocks, "S", i, "one stream for image and text");
    add(blocks, "OUT", -1, "final layer");
}

static void start(Blocks *blocks, Family family, int joint_blocks)
{
    *blocks = (Blocks){.family = family};
    if (blocks_unet_depth(family))
        add_unet(blocks, blocks_unet_depth(family));
    else if (family == FAMILY_UNKNOWN)
        add(blocks, "BASE", -1, "outside the numbered layers");
    else
        add_transformer(blocks, joint_blocks);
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
    bool flux = blocks->family == FAMILY_FLUX;
    int in = flux ? 2 : 1, out = blocks->count - 1;
    int joint = flux ? number_after(name, "double_blocks.", FLUX_DOUBLE)
                     : number_after(name, "joint_blocks.", out - in - 1);
    int single = flux ? number_after(name, "single_blocks.", FLUX_SINGLE) : -1;
    if (joint >= 0)
        return in + 1 + joint;
    if (single >= 0)
        return in + 1 + FLUX_DOUBLE + single;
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
} Layer;

typedef struct {
    Layer *items;
    size_t count;
} Layers;

static bool find_layer(const Entry *entry, Layer *layer)
{
    if (entry->part != PART_OTHER && entry->part != PART_DENOISER)
        return false;
    for (const char *word = entry->key, *dot; (dot = strchr(word, '.')); word = dot + 1) {
        *layer = (Layer){entry->key, (int)(word - entry->key), number_after(word, "", MAX_LAYER_NUMBER)};
        if (layer->number >= 0)
            return true;
    }
    return false;
}

static int compare_stacks(const Layer *a, const Layer *b)
{
    int order = memcmp(a->name, b->name, (size_t)LESSER(a->stack_length, b->stack_length));
    return order ? order : a->stack_length - b->stack_length;
}

static int compare_layers(const void *a, const void *b)
{
    int order = compare_stacks(a, b);
    return order ? order : ((const Layer *)a)->number - ((const Layer *)b)->number;
}

static bool add_layers(Blocks *blocks, const Entry *entries, size_t count, Layers *layers)
{
    Layer *items = layers->items = calloc(count + 1, sizeof *items);
    if (!items)
        return false;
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
    return true;
}

static int assign(Blocks *blocks, const Layers *layers, const Entry *entry)
{
    if (entry->part == PART_SCHEDULE || entry->part == PART_MARKER || entry->part == PART_SCALE)
        return NO_BLOCK;
    int rest = blocks->family == FAMILY_FLUX ? NO_BLOCK : 0;
    int block, depth = blocks_unet_depth(blocks->family);
    if (blocks->family == FAMILY_UNKNOWN) {
        Layer layer;
        if (!layers->items || !find_layer(entry, &layer))
            return rest;
        const Layer *found = bsearch(&layer, layers->items, layers->count, sizeof layer, compare_layers);
        block = found ? 1 + (int)(found - layers->items) : NO_BLOCK;
    } else if (entry->part == PART_DENOISER) {
        const char *name = entry->key + strlen(DENOISER_PREFIX);
        block = depth ? unet_block(name, depth) : transformer_block(blocks, name);
    } else if (blocks->family == FAMILY_FLUX && entry->part == PART_TEXT_ENCODER) {
        block = strstr(entry->key, ".t5") ? 1 : 0;
    } else if (blocks->family == FAMILY_FLUX && entry->part == PART_OTHER) {
        block = NO_BLOCK;
    } else {
        return rest;
    }
    blocks->strays += block == NO_BLOCK;
    return block == NO_BLOCK ? rest : block;
}

bool blocks_of_entries(Blocks *blocks, Family family, const Entry *entries, size_t count, int *assigned)
{
    int joint_blocks = 0;
    for (size_t i = 0; family == FAMILY_SD3 && i < count; i++) {
        int number = number_after(entries[i].key, DENOISER_PREFIX "joint_blocks.", MAX_BLOCKS - 3);
        joint_blocks = GREATER(joint_blocks, number + 1);
    }
    start(blocks, family, joint_blocks);
    Layers layers = {0};
    if (family == FAMILY_UNKNOWN && !add_layers(blocks, entries, count, &layers))
        return false;

    for (size_t i = 0; i < count; i++) {
        const Entry *entry = &entries[i];
        int block = assign(blocks, &layers, entry);
        if (assigned)
            assigned[i] = block;
        if (block != NO_BLOCK && entry->tensor && dtype_is_computed(entry->tensor->dtype)) {
            blocks->items[block].tensors++;
            blocks->items[block].values += entry->tensor->elements;
        }
    }
    free(layers.items);
    return true;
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
