/* Spreads a list of a known length over a model's blocks. */
#include "weights/weight_list.h"

#include "base/text.h"

#include <stdio.h>
#include <string.h>

#define SPAN(first, last) ((2U << (last)) - (1U << (first)))

/* A UNet list: BASE if it has it, the input blocks in a mask, M00, the output blocks in a mask. */
typedef struct {
    int length;
    Family family;
    bool has_base, for_lora;
    unsigned inputs, outputs;
} UnetForm;

static const UnetForm forms[] = {
    {26, FAMILY_SD1, true, false, SPAN(0, 11), SPAN(0, 11)},
    {25, FAMILY_SD1, false, false, SPAN(0, 11), SPAN(0, 11)},
    {17, FAMILY_SD1, true, true, SPAN(1, 2) | SPAN(4, 5) | SPAN(7, 8), SPAN(3, 11)},
    {20, FAMILY_SDXL, true, false, SPAN(0, 8), SPAN(0, 8)},
    {19, FAMILY_SDXL, false, false, SPAN(0, 8), SPAN(0, 8)},
    {12, FAMILY_SDXL, true, true, SPAN(4, 5) | SPAN(7, 8), SPAN(0, 5)},
};

enum {
    FLUX_LENGTH = 61,
    FLUX_LAYERS = 57 /* the double and single blocks, which a list may have alone or after one for all else */
};

static const UnetForm *find_form(int length)
{
    for (size_t i = 0; i < COUNT_OF(forms); i++)
        if (forms[i].length == length)
            return &forms[i];
    return NULL;
}

static bool has_flux_layers(int length)
{
    return length == FLUX_LAYERS || length == FLUX_LAYERS + 1;
}

bool weight_list_family(int length, Family *family)
{
    const UnetForm *form = find_form(length);
    bool flux = length == FLUX_LENGTH || has_flux_layers(length);
    *family = form ? form->family : flux ? FAMILY_FLUX : FAMILY_SD1;
    return form || flux || length == 1;
}

WeightUse weight_list_use(int length)
{
    const UnetForm *form = find_form(length);
    return (form && form->for_lora) || has_flux_layers(length) ? USE_LORA : USE_MERGE;
}

static bool form_fits(const UnetForm *form, Family family)
{
    if (blocks_unet_depth(form->family) == blocks_unet_depth(family))
        return true;
    return family == FAMILY_SDXL && !form->for_lora;
}

static const double *spread_side(const double *list, unsigned mask, int depth, double *side)
{
    for (int i = 0; i < blocks_unet_depth(FAMILY_SD1); i++) {
        double value = mask >> i & 1 ? *list++ : 0;
        if (i < depth)
            side[i] = value;
    }
    return list;
}

static bool refuse_length(int length, const Blocks *blocks, WeightUse use, Error *error)
{
    error_set(error, ERROR_FAILED, "%d values given, but %s models take %d (", length,
              family_label(blocks->family), blocks->count);
    blocks_describe(blocks, error->message, sizeof error->message);
    append(error->message, sizeof error->message, ")");
    if (blocks_unet_depth(blocks->family))
        append(error->message, sizeof error->message, ", %d without BASE", blocks->count - 1);
    if (blocks_unet_depth(blocks->family) && use == USE_LORA)
        append(error->message, sizeof error->message, ", %d for the blocks with attention",
               blocks->family == FAMILY_SDXL ? 12 : 17);
    if (blocks->family == FAMILY_FLUX)
        append(error->message, sizeof error->message, ", 57 for the D and S blocks, 58 with all else first");
    append(error->message, sizeof error->message, " or 1 for all%s",
           length == 2 ? "; write decimals with a point, as in 0.5" : "");
    return false;
}

bool weight_list_apply(const double *list, int length, const Blocks *blocks, WeightUse use, double *weights,
                       Lines *warnings, Error *error)
{
    if (length == 1 || length == blocks->count) {
        for (int i = 0; i < blocks->count; i++)
            weights[i] = list[length == 1 ? 0 : i];
        return true;
    }
    if (blocks->family == FAMILY_FLUX && has_flux_layers(length)) {
        double rest = length > FLUX_LAYERS ? *list++ : use == USE_LORA;
        for (int i = 0; i < blocks->count; i++)
            weights[i] = strchr("DS", blocks->items[i].name[0]) ? *list++ : rest;
        return true;
    }
    const UnetForm *form = find_form(length);
    if (!form || !form_fits(form, blocks->family))
        return refuse_length(length, blocks, use, error);

    int depth = blocks_unet_depth(blocks->family);
    weights[0] = form->has_base ? *list++ : use == USE_LORA;
    list = spread_side(list, form->inputs, depth, weights + 1);
    weights[1 + depth] = *list++;
    spread_side(list, form->outputs, depth, weights + 2 + depth);

    if (blocks_unet_depth(form->family) > depth)
        lines_add(warnings,
                  "%d values are meant for SD1; SDXL has no IN09-IN11 or OUT09-OUT11, so those are dropped",
                  length);
    if (form->for_lora && use == USE_MERGE)
        lines_add(warnings, "%d values are meant for a LoRA; the blocks that they leave out get 0", length);
    return true;
}

void weight_list_warn_of_gaps(int length, const Blocks *blocks, const double *weights, Lines *warnings)
{
    const UnetForm *form = find_form(length);
    int depth = blocks_unet_depth(blocks->family);
    char names[128] = "";
    for (int i = 0; form && i < 2 * depth; i++) {
        int block = 1 + i + i / depth;
        bool named = (i < depth ? form->inputs : form->outputs) >> i % depth & 1;
        if (!named && blocks->items[block].tensors && weights[block] == 0)
            append(names, sizeof names, "%s%s", *names ? ", " : "", blocks->items[block].name);
    }
    if (*names)
        lines_add(warnings,
                  "%d values do not name %s, so the LoRA's modules there get 0; %d values name every block",
                  length, names, blocks->count);
}
