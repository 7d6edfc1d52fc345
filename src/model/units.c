/* Finds the groups of hidden units that re-basin permutes, from a table of layers. */
#include "model/units.h"

#include "base/text.h"

#include <assert.h>
#include <string.h>

enum {
    SD1_HEADS = 8,
    HEAD_WIDTH = 64,
    SD2_CONTEXT_WIDTH = 1024,
    NORM_GROUPS = 32,
    MAX_KERNEL = 64
};

typedef enum {
    BUNDLE_NONE,
    BUNDLE_HEADS,
    BUNDLE_NORM_GROUPS
} Bundling;

typedef struct {
    const char *name, *orders;
} UnitLayer;

/* The first layer reads the units, by its weight's columns. The others make them, by the rows of their weight
 * and of their bias, if any. */
static const struct {
    Bundling bundling;
    UnitLayer layers[4];
} kinds[] = {
    {BUNDLE_NONE, {{".ff.net.2.", "0"}, {".ff.net.0.proj.", "00"}}},
    {BUNDLE_HEADS, {{".to_out.0.", "1"}, {".to_q.", "0"}, {".to_k.", "0"}, {".to_v.", "1"}}},
    {BUNDLE_NORM_GROUPS,
     {{".out_layers.3.", "0"}, {".in_layers.2.", "0"}, {".emb_layers.1.", "0"}, {".out_layers.0.", "0"}}},
    {BUNDLE_NONE, {{".time_embed.2.", "0"}, {".time_embed.0.", "0"}}},
    {BUNDLE_NONE, {{".label_emb.0.2.", "0"}, {".label_emb.0.0.", "0"}}},
    {BUNDLE_NONE, {{".mlp.fc2.", "0"}, {".mlp.fc1.", "0"}}},
    {BUNDLE_NONE, {{".mlp.c_proj.", "0"}, {".mlp.c_fc.", "0"}}},
    {BUNDLE_HEADS,
     {{".self_attn.out_proj.", "1"},
      {".self_attn.q_proj.", "0"},
      {".self_attn.k_proj.", "0"},
      {".self_attn.v_proj.", "1"}}},
    {BUNDLE_HEADS, {{".attn.out_proj.", "1"}, {".attn.in_proj_", "001"}}},
};

static void add_member(UnitGroup *group, const Model *model, const UnitLayer *layer, const char *role,
                       unsigned axis)
{
    char key[512] = "";
    append(key, sizeof key, "%.*s%s%s", group->stem_length, group->stem, layer->name, role);
    const ModelTensor *entry = model_find(model, key);
    if (!entry) {
        group->misfit = strcmp(role, "bias") == 0 ? group->misfit : "a tensor is missing";
        return;
    }
    const Tensor *tensor = entry->tensor;
    if (!dtype_is_computable(tensor->dtype) || tensor->rank <= axis || tensor->elements == 0 ||
        tensor->shape[axis] != strlen(layer->orders) * group->units ||
        (axis && tensor->elements / tensor->shape[0] / group->units > MAX_KERNEL))
        group->misfit = "its sizes do not fit together";
    assert(group->member_count < MAX_MEMBERS);
    group->members[group->member_count++] = (UnitMember){entry, axis, layer->orders};
}

/* An SD2 UNet without its text encoder can pass for SD1's, but for the width of the text that it reads. */
static bool has_eight_heads(const Model *model, Family family)
{
    const ModelTensor *keys =
        model_find(model, DENOISER_PREFIX "middle_block.1.transformer_blocks.0.attn2.to_k.weight");
    return strcmp(family_id(family), "sd1") == 0 && !(keys && keys->tensor->shape[1] == SD2_CONTEXT_WIDTH);
}

static void count_bundles(UnitGroup *group, Bundling bundling, bool eight_heads)
{
    group->order_count = bundling == BUNDLE_HEADS ? MAX_ORDERS : 1;
    group->bundles = bundling == BUNDLE_NONE          ? 1
                     : bundling == BUNDLE_NORM_GROUPS ? NORM_GROUPS
                     : eight_heads                    ? SD1_HEADS
                                                      : group->units / HEAD_WIDTH;
    if (group->units % (bundling == BUNDLE_HEADS && !eight_heads ? HEAD_WIDTH : group->bundles))
        group->misfit =
            bundling == BUNDLE_HEADS ? "its width is not whole heads" : "its width is not 32 equal groups";
    if (group->units > MAX_UNITS)
        group->misfit = "it is over the limit of 8,192 units";
}

bool units_find(const Model *model, Family family, const ModelTensor *entry, UnitGroup *group)
{
    if ((entry->part != PART_DENOISER && entry->part != PART_TEXT_ENCODER) ||
        !ends_with(entry->key, ".weight"))
        return false;
    for (size_t kind = 0; kind < COUNT_OF(kinds); kind++) {
        const UnitLayer *layers = kinds[kind].layers;
        const char *found = strstr(entry->key, layers->name);
        if (!found || strcmp(found + strlen(layers->name), "weight") != 0)
            continue;
        *group = (UnitGroup){entry->key, (int)(found - entry->key), .units = entry->tensor->shape[1]};
        add_member(group, model, layers, "weight", 1);
        for (const UnitLayer *layer = layers + 1; layer < layers + COUNT_OF(kinds->layers) && layer->name;
             layer++) {
            add_member(group, model, layer, "weight", 0);
            add_member(group, model, layer, "bias", 0);
        }
        count_bundles(group, kinds[kind].bundling,
                      entry->part == PART_DENOISER && has_eight_heads(model, family));
        return true;
    }
    return false;
}

bool units_agree(const UnitGroup *a, const UnitGroup *b)
{
    bool same = a->member_count == b->member_count && a->bundles == b->bundles;
    for (int i = 0; same && i < a->member_count; i++)
        same = strcmp(a->members[i].entry->key, b->members[i].entry->key) == 0 &&
               tensor_same_shape(a->members[i].entry->tensor, b->members[i].entry->tensor);
    return same;
}
