/* Tells apart families whose layers have the same names. Each kind of evidence only settles what the stronger
 * kinds left open, so metadata, which some tools fill with defaults, comes last. */
#include "family/detect.h"
#include "base/text.h"
#include "family/training_metadata.h"
#include "lora/internal.h"
#include "lora/keys.h"

#include <stdlib.h>
#include <string.h>

enum {
    FLUX_DOUBLE_BLOCKS = 19,
    FLUX_SINGLE_BLOCKS = 38,
    MOST_SD3_BLOCKS = 38,
    CLIP_L_LAYERS = 12
};

typedef enum {
    BY_STRUCTURE,
    BY_PREFIX,
    BY_WIDTH,
    BY_PROJECTION,
    EVIDENCE_KINDS
} Evidence;

static long number_after(const char *name, const char *mark)
{
    const char *found = strstr(name, mark);
    return found ? strtol(found + strlen(mark), NULL, 10) : -1;
}

/* SDXL has three levels rather than four, with attention at the lowest two, and deeper transformers. */
static FamilySet by_unet_structure(const char *name)
{
    bool input = starts_with(name, "input_blocks."), output = starts_with(name, "output_blocks.");
    long block = input || output ? strtol(strchr(name, '.') + 1, NULL, 10) : -1;
    long depth = number_after(name, ".transformer_blocks.");
    bool attention = depth >= 0 || strstr(name, ".1.proj_");
    if (depth > 0 || starts_with(name, "label_emb.") || (attention && output && block < 3))
        return FITS_SDXL;
    if (block >= 9 || (attention && ((input && block < 3) || (output && block >= 6))))
        return FITS_SD1 | FITS_SD2;
    return FITS_ANY;
}

static FamilySet by_structure(const LoraModule *module, const LoraPrefix *prefix)
{
    if (module->part != PART_DENOISER) {
        bool deep =
            prefix->components & COMPONENT_CLIP && number_after(module->target, ".layers.") >= CLIP_L_LAYERS;
        return deep ? FITS_SD2 : FITS_ANY;
    }
    const char *name = module->target + strlen(DENOISER_PREFIX);
    if (!starts_with(name, "joint_blocks."))
        return by_unet_structure(name);
    return number_after(name, "joint_blocks.") >= FLUX_DOUBLE_BLOCKS ? FITS_SD3 : FITS_ANY;
}

static FamilySet by_width(const LoraModule *module, const LoraPrefix *prefix)
{
    uint64_t width = module->columns;
    if (strstr(module->target, "joint_blocks.") && ends_with(module->target, ".qkv.weight"))
        return width == 3072 ? FITS_FLUX : width == 1536 || width == 2432 ? FITS_SD3 : FITS_ANY;
    if (ends_with(module->target, ".attn2.to_k.weight") || ends_with(module->target, ".attn2.to_v.weight"))
        return width == 768 ? FITS_SD1 : width == 1024 ? FITS_SD2 : width == 2048 ? FITS_SDXL : FITS_ANY;
    if (prefix->components & COMPONENT_CLIP && ends_with(module->target, ".q_proj.weight"))
        return width == 1024 ? FITS_SD2 : width == 768 ? FITS_ANY & ~FITS_SD2 : FITS_ANY;
    return FITS_ANY;
}

/* SD1's is a 1x1 convolution, the others' a linear layer. */
static FamilySet by_projection(const LoraModule *module)
{
    const Tensor *down = module->type == LORA_PLAIN ? module->tensors[ROLE_RIGHT] : NULL;
    if (!down || !ends_with(module->target, ".proj_in.weight"))
        return FITS_ANY;
    return down->rank == 2 ? FITS_SD2 | FITS_SDXL : FITS_SD1;
}

static bool has_block_from(const char *target, const char *stack, long first)
{
    const char *number = after_prefix(target, stack);
    return number && strtol(number, NULL, 10) >= first;
}

/* Other transformers reuse the names of these blocks, but have more of them, or many other layers in them. */
static bool is_another_transformer(const Lora *lora)
{
    size_t unmatched = 0;
    for (const LoraModule *module = lora->modules; module < lora->modules + lora->count; module++) {
        const char *target = module->target;
        unmatched += !target && strstr(module->name, "transformer_blocks");
        if (target && (has_block_from(target, DENOISER_PREFIX "joint_blocks.", MOST_SD3_BLOCKS) ||
                       has_block_from(target, DENOISER_PREFIX "double_blocks.", FLUX_DOUBLE_BLOCKS) ||
                       has_block_from(target, DENOISER_PREFIX "single_blocks.", FLUX_SINGLE_BLOCKS)))
            return true;
    }
    return 4 * unmatched > lora->count;
}

FamilySet lora_narrow_families(const Lora *lora, const char *const *names, FamilySet candidates)
{
    if (!(candidates & FITS_UNET) && is_another_transformer(lora))
        return ONLY_UNKNOWN;
    size_t votes[EVIDENCE_KINDS][MAX_FAMILIES] = {{0}};
    for (size_t i = 0; i < lora->count; i++) {
        const LoraModule *module = &lora->modules[i];
        if (!module->target)
            continue;

        const char *path;
        const LoraPrefix *prefix = lora_prefix_find(names[i], &path);
        family_vote(votes[BY_STRUCTURE], by_structure(module, prefix));
        family_vote(votes[BY_PREFIX], prefix->families);
        family_vote(votes[BY_WIDTH], by_width(module, prefix));
        family_vote(votes[BY_PROJECTION], by_projection(module));
    }
    for (Evidence kind = 0; kind < EVIDENCE_KINDS; kind++)
        candidates = family_most_voted(votes[kind], candidates);
    Family declared = metadata_declared_family(lora->file->metadata);
    return candidates & FAMILY_BIT(declared) ? FAMILY_BIT(declared) : candidates;
}
