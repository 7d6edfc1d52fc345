/* Spreads a list of a known length over a model's blocks. */
#include "weights/weight_list.h"

#include "base/text.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

bool weight_list_family(int length, Family *family)
{
    for (*family = 0; *family < family_count(); ++*family)
        if (family_list(*family, length))
            return true;
    *family = 0;
    return length == 1;
}

WeightUse weight_list_use(int length)
{
    Family family;
    weight_list_family(length, &family);
    const ListForm *form = family_list(family, length);
    return form && form->for_lora ? USE_LORA : USE_MERGE;
}

void weight_list_blocks(int length, Blocks *blocks)
{
    Family family;
    weight_list_family(length, &family);
    blocks_of_family(blocks, family);
}

bool blocks_go_by_length(const Blocks *blocks)
{
    Family source = blocks_source(blocks);
    return family_list(source, blocks->count) && !family_traits(source)->path;
}

bool weight_list_name_lengths(Error *error)
{
    append(error->message, sizeof error->message, ", but a preset takes");
    for (Family family = 0, first; family < family_count(); family++) {
        int count = 0;
        for (int length = 2; length <= MAX_BLOCKS; length++)
            if (family_list(family, length) && weight_list_family(length, &first) && first == family)
                append(error->message, sizeof error->message, "%s %d", count++ ? "," : "", length);
        if (count)
            append(error->message, sizeof error->message, " (%s);", family_label(family));
    }
    append(error->message, sizeof error->message, " or 1 for all");
    return false;
}

/* For each block, its place in the list or -1. Returns the place of "*", or -1. */
static int find_places(const ListForm *form, const Blocks *blocks, int places[MAX_BLOCKS], Blocks *lacking)
{
    int others = -1;
    memset(places, -1, MAX_BLOCKS * sizeof *places);
    lacking->count = 0;
    for (int place = 0, block = NO_BLOCK; place < form->length; place++) {
        bool is_next =
            block + 1 < blocks->count && strcmp(blocks->items[block + 1].name, form->blocks[place]) == 0;
        block = is_next ? block + 1 : blocks_find(blocks, form->blocks[place]);
        if (block != NO_BLOCK)
            places[block] = place;
        else if (*form->blocks[place] == '*')
            others = place;
        else
            stpcpy(lacking->items[lacking->count++].name, form->blocks[place]);
    }
    return others;
}

static bool refuse_length(int length, const Blocks *blocks, WeightUse use, Error *error)
{
    const FamilyTraits *traits = family_traits(blocks_source(blocks));
    error_set(error, ERROR_FAILED, "%d values given, but %s take %d (", length, blocks_owner(blocks).text,
              blocks->count);
    blocks_describe(blocks, error->message, sizeof error->message);
    append(error->message, sizeof error->message, ")");
    for (const ListForm *form = traits->lists; form < traits->lists + traits->list_count; form++) {
        /* What a list for a UNet's LoRAs leaves out would be lost to a merge. */
        if (form->length < blocks->count && (use == USE_LORA || !form->for_lora || !traits->is_unet))
            append(error->message, sizeof error->message, ", %d%s%s", form->length, *form->about ? " " : "",
                   form->about);
    }
    append(error->message, sizeof error->message, " or 1 for all%s",
           length == 2 ? "; write decimals with a point, as in 0.5" : "");
    return false;
}

static void warn_of_lacking(int length, const Blocks *blocks, const Blocks *lacking, Lines *warnings)
{
    char names[256] = "";
    blocks_describe(lacking, names, sizeof names);
    const char *comma = strrchr(names, ',');
    Family family;
    weight_list_family(length, &family);
    lines_add(warnings, "%d values are meant for %s; %s has no %.*s%s%s, so those are dropped", length,
              family_label(family), family_label(blocks->family),
              (int)(comma ? (size_t)(comma - names) : strlen(names)), names, comma ? " or" : "",
              comma ? comma + 1 : "");
}

/* A list that leaves out a numbered block gives it 0. One without a number stays as it is without the list.
 */
bool weight_list_apply(const double *list, int length, const Blocks *blocks, WeightUse use, double *weights,
                       Lines *warnings, Error *error)
{
    if (length == 1 || length == blocks->count) {
        for (int i = 0; i < blocks->count; i++)
            weights[i] = list[length == 1 ? 0 : i];
        return true;
    }
    const ListForm *form = family_list(blocks_source(blocks), length);
    if (!form)
        return refuse_length(length, blocks, use, error);
    Blocks lacking;
    int places[MAX_BLOCKS], others = find_places(form, blocks, places, &lacking);
    bool has_gaps = false;
    for (int i = 0; i < blocks->count; i++) {
        bool numbered = block_is_numbered(blocks->items[i].name);
        weights[i] = places[i] >= 0 ? list[places[i]]
                     : numbered     ? 0
                     : others >= 0  ? list[others]
                                    : use == USE_LORA;
        has_gaps |= places[i] < 0 && numbered;
    }
    if (lacking.count)
        warn_of_lacking(length, blocks, &lacking, warnings);
    if (has_gaps && use == USE_MERGE)
        lines_add(warnings, "%d values are meant for %s; the blocks that they leave out get 0", length,
                  form->for_lora ? "a LoRA" : "a smaller model");
    return true;
}

void weight_list_warn_of_gaps(int length, const Blocks *blocks, const double *weights, Lines *warnings)
{
    const ListForm *form = length == blocks->count ? NULL : family_list(blocks_source(blocks), length);
    if (!form)
        return;
    Blocks lacking;
    int places[MAX_BLOCKS];
    find_places(form, blocks, places, &lacking);
    char names[128] = "";
    for (int i = 0; i < blocks->count; i++) {
        const Block *block = &blocks->items[i];
        if (places[i] < 0 && block_is_numbered(block->name) && block->tensors && weights[i] == 0)
            append(names, sizeof names, "%s%s", *names ? ", " : "", block->name);
    }
    if (*names)
        lines_add(warnings,
                  "%d values do not name %s, so the LoRA's modules there get 0; %d values name every block",
                  length, names, blocks->count);
}

/* Curves */

/* Between two values the curve is straight. */
static double value_at(const double *curve, int length, double depth)
{
    double place = depth * (length - 1);
    int below = MIN((int)place, length - 2);
    return round((curve[below] + (place - below) * (curve[below + 1] - curve[below])) * 1e10) / 1e10;
}

static int series_end(const Blocks *blocks, int first)
{
    int end = first + 1;
    while (end < blocks->count && blocks_in_one_series(blocks->items[first].name, blocks->items[end].name))
        end++;
    return end;
}

/* The numbered blocks lie one after another, but a parallel series spans the same depths as the one before
 * it. Any other block is as deep as the layer before it. */
void weight_list_stretch(const double *list, int length, const Blocks *blocks, double *weights)
{
    int first_layer = blocks_first_layer(blocks_source(blocks)), layers = 0;
    for (int i = first_layer; i < blocks->count; i++)
        layers += block_is_numbered(blocks->items[i].name) && !blocks->items[i].is_parallel;
    for (int i = 0; i < MIN(first_layer, blocks->count); i++)
        weights[i] = list[0];
    int start = 0, span = 0; /* of the last series that is not parallel, in layers */
    for (int first = first_layer, end; first < blocks->count; first = end) {
        const Block *block = &blocks->items[first];
        end = series_end(blocks, first);
        bool numbered = block_is_numbered(block->name);
        if (numbered && !block->is_parallel) {
            start += span;
            span = end - first;
        }
        for (int i = first; i < end; i++) {
            double along = numbered ? (double)(i - first) / MAX(end - first - 1, 1) : 1;
            double layer = start + along * MAX(span - 1, 0);
            weights[i] = value_at(list + 1, length - 1, layer / MAX(layers - 1, 1));
        }
    }
}
