/* cloneofsimo's LoRAs number the layers in the order that diffusers builds an SD1 or SD2 model: the down
 * blocks, the up blocks, then the middle, each with its attentions before its resnets. */
#include "base/text.h"
#include "lora/internal.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

enum {
    LEVELS = 4,
    MAX_LAYERS = 224
};

typedef struct {
    const char *names[MAX_LAYERS];
    int count;
    Arena *arena;
} LayerOrder;

/* Which layers were trained, which their number tells. */
typedef struct {
    int count;
    bool feed_forward, resnets;
} Coverage;

static void add(LayerOrder *order, const char *block, const char *kind, int index, const char *layer)
{
    assert(order->count < MAX_LAYERS);
    order->names[order->count++] = arena_printf(order->arena, "unet.%s.%s.%d.%s", block, kind, index, layer);
}

static void add_attention(LayerOrder *order, const char *block, int index, int feed_forward_at)
{
    static const char *const projections[] = {"to_q", "to_k", "to_v", "to_out.0"};
    for (int i = 0; i <= 8; i++) {
        if (i == feed_forward_at)
            add(order, block, "attentions", index, "transformer_blocks.0.ff.net.0.proj");
        char layer[48] = "";
        append(layer, sizeof layer, "transformer_blocks.0.attn%d.%s", 1 + i / 4, projections[i % 4]);
        if (i < 8)
            add(order, block, "attentions", index, layer);
    }
}

static void add_resnet(LayerOrder *order, const char *block, int index, bool shortcut)
{
    static const char *const layers[] = {"conv1", "time_emb_proj", "conv2", "conv_shortcut"};
    for (int i = 0; i < 3 + shortcut; i++)
        add(order, block, "resnets", index, layers[i]);
}

static void list_unet(LayerOrder *order, Coverage coverage, int feed_forward_at)
{
    for (int position = 0; position <= 2 * LEVELS; position++) {
        bool down = position < LEVELS, middle = position == 2 * LEVELS, up = !down && !middle;
        char block[16] = "";
        append(block, sizeof block,
               middle ? "mid_block"
               : down ? "down_blocks.%d"
                      : "up_blocks.%d",
               position % LEVELS);
        bool lowest = position == LEVELS - 1 || position == LEVELS;
        int resnets = up ? 3 : 2, attentions = middle ? 1 : lowest ? 0 : resnets;
        for (int i = 0; i < attentions; i++)
            add_attention(order, block, i, coverage.feed_forward ? feed_forward_at : -1);
        for (int i = 0; coverage.resnets && i < resnets; i++)
            add_resnet(order, block, i, up || (i == 0 && (position == 1 || position == 2)));
    }
}

/* The N of "OWNER:N", or -1. */
static int index_in(const char *name, const char *owner)
{
    const char *digits = after_prefix(name, owner);
    if (!digits || !*digits || strlen(digits) > 3 || digits[strspn(digits, "0123456789")])
        return -1;
    return (int)strtol(digits, NULL, 10);
}

static void find_unet_order(const Lora *lora, LayerOrder *order)
{
    static const Coverage coverages[] = {{128, false, false}, {144, true, false}, {MAX_LAYERS, true, true}};
    int count = 0, feed_forward_at = 8;
    for (const LoraModule *module = lora->modules; module < lora->modules + lora->count; module++) {
        int index = index_in(module->name, "unet:");
        count = MAX(count, index + 1);
        /* Early versions of diffusers built it between the two attentions. */
        if (index == 4 && module->rows > module->columns)
            feed_forward_at = 4;
    }
    for (size_t i = 0; i < COUNT_OF(coverages); i++)
        if (coverages[i].count == count)
            list_unet(order, coverages[i], feed_forward_at);
}

void lora_spell_indices(const Lora *lora, TensorFile *file, const char **names)
{
    static const char *const projections[] = {"k", "v", "q", "out"};
    LayerOrder unet = {.arena = &file->arena};
    find_unet_order(lora, &unet);
    for (size_t i = 0; i < lora->count; i++) {
        int index = index_in(names[i], "unet:");
        if (index >= 0 && index < unet.count)
            names[i] = unet.names[index];
        else if ((index = index_in(names[i], "text_encoder:")) >= 0)
            names[i] =
                arena_printf(&file->arena, "text_encoder.text_model.encoder.layers.%d.self_attn.%s_proj",
                             index / 4, projections[index % 4]);
    }
}
