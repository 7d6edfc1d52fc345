/* Each family's traits, and detecting a checkpoint's family by letting its tensors' names vote. */
#include "family/family.h"

#include "base/text.h"
#include "family/names.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

const FamilyTraits family_traits[FAMILY_COUNT] = {
    [FAMILY_SD1] = {.id = "sd1",
                    .label = "SD1",
                    .vae_prefix = "first_stage_model.",
                    .latents = FITS_SD1 | FITS_SD2,
                    .latent_channels = 4,
                    .declared_as = {"sd_v1", "sd_1", "stable-diffusion-v1"},
                    .kohya_version = "sd_v1",
                    .kohya_module = "networks.lora"},
    [FAMILY_SD2] = {.id = "sd2",
                    .label = "SD2",
                    .vae_prefix = "first_stage_model.",
                    .latents = FITS_SD1 | FITS_SD2,
                    .latent_channels = 4,
                    .declared_as = {"sd_v2", "sd_2", "stable-diffusion-v2"},
                    .kohya_version = "sd_v2",
                    .kohya_module = "networks.lora"},
    [FAMILY_SDXL] = {.id = "sdxl",
                     .label = "SDXL",
                     .vae_prefix = "first_stage_model.",
                     .latents = FITS_SDXL,
                     .latent_channels = 4,
                     .declared_as = {"sdxl", "stable-diffusion-xl"},
                     .kohya_version = "sdxl_base_v1-0",
                     .kohya_module = "networks.lora"},
    [FAMILY_SD3] = {.id = "sd3",
                    .label = "SD3",
                    .vae_prefix = "first_stage_model.",
                    .latents = FITS_SD3,
                    .latent_channels = 16,
                    .declared_as = {"sd3", "stable-diffusion-v3", "stable-diffusion-3"},
                    .kohya_version = "sd3",
                    .kohya_module = "networks.lora_sd3"},
    [FAMILY_FLUX] = {.id = "flux",
                     .label = "Flux",
                     .vae_prefix = "vae.",
                     .latents = FITS_FLUX,
                     .latent_channels = 16,
                     .declared_as = {"flux"},
                     .kohya_version = "flux1",
                     .kohya_module = "networks.lora_flux"},
    [FAMILY_UNKNOWN] = {.id = "unknown",
                        .label = "unknown",
                        .vae_prefix = "first_stage_model.",
                        .latents = FITS_UNKNOWN,
                        .kohya_module = "networks.lora"},
};

typedef struct {
    const char *prefix;
    FamilySet fits;
    bool distinctive; /* too particular to turn up in an unrelated network */
} NameRule;

static const NameRule denoiser_rules[] = {
    {"input_blocks.", FITS_UNET, true},
    {"middle_block.", FITS_UNET, true},
    {"output_blocks.", FITS_UNET, true},
    {"time_embed.", FITS_UNET, false},
    {"out.", FITS_UNET, false},
    {"label_emb.", FITS_SD2 | FITS_SDXL, false},
    {"joint_blocks.", FITS_SD3, true},
    {"x_embedder.", FITS_SD3, false},
    {"t_embedder.", FITS_SD3, false},
    {"y_embedder.", FITS_SD3, false},
    {"pos_embed", FITS_SD3, false},
    {"context_embedder.", FITS_SD3, false},
    {"double_blocks.", FITS_FLUX, true},
    {"single_blocks.", FITS_FLUX, true},
    {"img_in.", FITS_FLUX, false},
    {"txt_in.", FITS_FLUX, false},
    {"time_in.", FITS_FLUX, false},
    {"vector_in.", FITS_FLUX, false},
    {"guidance_in.", FITS_FLUX, false},
    {"final_layer.", FITS_SD3 | FITS_FLUX, false},
    {0},
};

static const NameRule other_rules[] = {
    {"cond_stage_model.transformer.", FITS_SD1, true},
    {"cond_stage_model.model.", FITS_SD2, true},
    {"conditioner.embedders.0.model.", FITS_SD2 | FITS_SDXL, true},
    {"conditioner.", FITS_SDXL, true},
    {"text_encoders.clip_g.", FITS_SD3, true},
    {"text_encoders.clip_l.", FITS_SD3 | FITS_FLUX, true},
    {"text_encoders.t5xxl.", FITS_SD3 | FITS_FLUX, true},
    {"first_stage_model.", FITS_ANY, true},
    {0},
};

/* The rule that ends the list fits nothing. */
static const NameRule *find_rule(const NameRule *rules, const char *name)
{
    while (rules->prefix && !starts_with(name, rules->prefix))
        rules++;
    return rules;
}

/* SDXL has three levels rather than four, no attention at the first, and deeper transformers. */
static FamilySet narrow_unet(const char *name, const Tensor *tensor)
{
    const char *depth = strstr(name, ".transformer_blocks.");
    if (depth && !starts_with(depth, ".transformer_blocks.0."))
        return FITS_SDXL;
    FamilySet fits = FITS_UNET;
    if (!starts_with(name, "middle_block.") && strtol(strchr(name, '.') + 1, NULL, 10) >= 9)
        fits = FITS_SD1 | FITS_SD2;
    if (starts_with(name, "input_blocks.1.1.") || starts_with(name, "input_blocks.2.1."))
        fits = FITS_SD1 | FITS_SD2;
    if (tensor->rank == 2 && ends_with(name, ".proj_in.weight"))
        fits &= FITS_SD2 | FITS_SDXL;
    return fits;
}

void family_vote(size_t votes[FAMILY_COUNT], FamilySet fits)
{
    for (Family family = 0; family < FAMILY_COUNT; family++)
        votes[family] += (fits & FAMILY_BIT(family)) != 0;
}

FamilySet family_most_voted(const size_t votes[FAMILY_COUNT], FamilySet among)
{
    FamilySet winners = 0;
    size_t most = 0;
    for (Family family = 0; family < FAMILY_COUNT; family++) {
        if (!(among & FAMILY_BIT(family)) || votes[family] < most)
            continue;
        winners = (votes[family] == most ? winners : 0) | FAMILY_BIT(family);
        most = votes[family];
    }
    return winners;
}

/* The denoiser decides; the other parts break its ties. */
FamilySet family_detect(const Tensor *tensors, size_t count)
{
    size_t denoiser_votes[FAMILY_COUNT] = {0}, other_votes[FAMILY_COUNT] = {0};
    bool known_denoiser = false, foreign_denoiser = false, known_other = false;
    for (size_t i = 0; i < count; i++) {
        const char *inner = after_prefix(tensors[i].name, DENOISER_PREFIX);
        const char *name = inner ? inner : tensors[i].name;
        const NameRule *rule = find_rule(denoiser_rules, name);
        family_vote(denoiser_votes, rule->distinctive && rule->fits == FITS_UNET
                                        ? narrow_unet(name, &tensors[i])
                                        : rule->fits);
        known_denoiser |= rule->distinctive;
        foreign_denoiser |= inner && !rule->fits;

        rule = find_rule(other_rules, tensors[i].name);
        family_vote(other_votes, rule->fits);
        known_other |= rule->distinctive;
    }
    if (!known_denoiser && (foreign_denoiser || !known_other))
        return FITS_UNKNOWN;
    return family_most_voted(other_votes, family_most_voted(denoiser_votes, FITS_ANY));
}

Family family_first(FamilySet set)
{
    assert(set); /* a model that fits no family is in FAMILY_UNKNOWN */
    return (Family)__builtin_ctz(set);
}

const char *family_id(Family family)
{
    return family_traits[family].id;
}

const char *family_label(Family family)
{
    return family_traits[family].label;
}

bool family_has_denoiser_name(FamilySet set, const char *name)
{
    return (find_rule(denoiser_rules, name)->fits & set) != 0;
}
