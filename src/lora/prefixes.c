/* Gathers the prefixes of all tools and families on first use, so that a name is cut once for all families.
 */
#include "lora/prefixes.h"

#include "base/array.h"
#include "base/text.h"

#include <limits.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum {
    NO_USUAL_ENCODER = 8 /* the prefix means nothing in a family that does not list it */
};

/* These are understood in every family, since tools do not keep to a family's own. */
static const struct {
    const char *text, *tool;
    Part part;
    int encoder;
} common_prefixes[] = {
    {"lora_unet_", "kohya", PART_DENOISER, 0},
    {"lora_te_", "kohya", PART_TEXT_ENCODER, 0},
    {"lora_te1_", "kohya", PART_TEXT_ENCODER, 0},
    {"lora_te2_", "kohya", PART_TEXT_ENCODER, 1},
    {"lora_te3_", "kohya", PART_TEXT_ENCODER, 2},
    {"lora_vae_", "kohya", PART_VAE, 0},
    {"lora_transformer_", "OneTrainer", PART_DENOISER, 0},
    {"lycoris_", "LyCORIS", PART_OTHER, 0},
    {"unet.", "diffusers", PART_DENOISER, 0},
    {"transformer.", "diffusers", PART_DENOISER, 0},
    {"text_encoder.", "diffusers", PART_TEXT_ENCODER, 0},
    {"text_encoder_2.", "diffusers", PART_TEXT_ENCODER, 1},
    {"text_encoder_3.", "diffusers", PART_TEXT_ENCODER, 2},
    {"vae.", "diffusers", PART_VAE, 0},
    {"diffusion_model.", "ComfyUI", PART_DENOISER, 0},
    {DENOISER_PREFIX, "ComfyUI", PART_DENOISER, 0},
    {"text_encoders.clip_l.transformer.", "ComfyUI", PART_TEXT_ENCODER, 0},
    {"text_encoders.clip_h.transformer.", "ComfyUI", PART_TEXT_ENCODER, 0},
    {"text_encoders.clip_g.transformer.", "ComfyUI", PART_TEXT_ENCODER, 1},
    {"text_encoders.t5xxl.transformer.", "ComfyUI", PART_TEXT_ENCODER, 2},
    {"", NULL, PART_OTHER, 0},
};

static struct {
    LoraPrefix *items; /* by their first byte, falling, and then the longest first */
    size_t count;
    size_t first[UCHAR_MAX + 1]; /* for each byte, the first that does not start with a higher one */
} all_prefixes;

static LoraPrefix *add(const char *text, const char *tool, Part part, int encoder)
{
    for (size_t i = 0; i < all_prefixes.count; i++)
        if (strcmp(all_prefixes.items[i].text, text) == 0)
            return &all_prefixes.items[i];
    ARRAY_GROW(all_prefixes.items, all_prefixes.count);
    LoraPrefix *prefix = &all_prefixes.items[all_prefixes.count++];
    *prefix = (LoraPrefix){text, tool, part, encoder, .length = strlen(text)};
    return prefix;
}

static void add_listed(Family family, size_t index, const char *const *texts, const char *tool)
{
    for (; *texts; texts++) {
        if (!**texts)
            continue;
        LoraPrefix *prefix =
            add(*texts, tool, family_traits(family)->components[index].part, NO_USUAL_ENCODER);
        prefix->families |= FAMILY_BIT(family);
        prefix->components[family] |= (uint8_t)(1U << index);
    }
}

static void add_usual_meaning(LoraPrefix *prefix, Family family)
{
    const FamilyTraits *traits = family_traits(family);
    int earlier = 0;
    for (size_t i = 0; i < traits->component_count; i++)
        if (prefix->part == PART_OTHER ||
            (traits->components[i].part == prefix->part && earlier++ >= prefix->encoder))
            prefix->components[family] |= (uint8_t)(1U << i);
}

static int compare_prefixes(const void *a, const void *b)
{
    const LoraPrefix *first = a, *second = b;
    int order = (unsigned char)*second->text - (unsigned char)*first->text;
    return order ? order : (int)second->length - (int)first->length;
}

static void gather(void)
{
    for (size_t i = 0; i < COUNT_OF(common_prefixes); i++)
        add(common_prefixes[i].text, common_prefixes[i].tool, common_prefixes[i].part,
            common_prefixes[i].encoder);
    for (Family family = 0; family < family_count(); family++) {
        const FamilyTraits *traits = family_traits(family);
        for (size_t i = 0; i < traits->component_count; i++) {
            const Component *component = &traits->components[i];
            add_listed(family, i, LIST(component->kohya), "kohya");
            add_listed(family, i, component->other_lora_prefixes, "kohya");
            add_listed(family, i, LIST(component->folder), "diffusers");
            add_listed(family, i, LIST(component->comfy, component->prefix), "ComfyUI");
            add_listed(family, i, component->other_prefixes, "ComfyUI");
        }
        for (size_t i = 0; i < COUNT_OF(common_prefixes); i++)
            if (!all_prefixes.items[i].components[family])
                add_usual_meaning(&all_prefixes.items[i], family);
    }
    qsort(all_prefixes.items, all_prefixes.count, sizeof(LoraPrefix), compare_prefixes);
    for (size_t byte = 0; byte <= UCHAR_MAX; byte++)
        while ((unsigned char)*all_prefixes.items[all_prefixes.first[byte]].text > byte)
            all_prefixes.first[byte]++;
}

const LoraPrefix *lora_prefix_find(const char *name, const char **path)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, gather);
    const char *unwrapped = after_prefix(name, "base_model.model.");
    name = unwrapped ? unwrapped : name;
    size_t length = strlen(name);
    const LoraPrefix *prefix = &all_prefixes.items[all_prefixes.first[(unsigned char)*name]],
                     *empty = &all_prefixes.items[all_prefixes.count - 1];
    while (prefix != empty &&
           (prefix->length > length || name[prefix->length - 1] != prefix->text[prefix->length - 1] ||
            memcmp(name, prefix->text, prefix->length) != 0))
        prefix = *prefix->text == *name ? prefix + 1 : empty;
    *path = name + prefix->length;
    /* Some tools join a prefix and a path that each have the underscore. */
    *path += prefix->length && (*path)[-1] == '_' && **path == '_';
    return prefix;
}
