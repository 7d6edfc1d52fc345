/* Tells a tensor's part of the model, and the tensors that need special care, from their names. */
#include "family/names.h"

#include "base/text.h"
#include "family/family.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_LAYER_NUMBER = 99999
};

static bool is_schedule(const char *name)
{
    return starts_with_any(name, LIST("model.model_sampling.", "model_sampling.", "posterior_")) ||
           equals_any(name, LIST("betas", "alphas", "alphas_cumprod", "alphas_cumprod_prev",
                                 "sqrt_alphas_cumprod", "sqrt_one_minus_alphas_cumprod",
                                 "log_one_minus_alphas_cumprod", "sqrt_recip_alphas_cumprod",
                                 "sqrt_recipm1_alphas_cumprod", "logvar", "lvlb_weights", "denoiser.sigmas"));
}

bool name_is_denoiser_marker(const char *name)
{
    return name[0] == '_' && name[1] == '_' && ends_with(name, "__");
}

Part name_part(const char *name)
{
    const char *inner = after_prefix(name, DENOISER_PREFIX);
    if (inner || starts_with(name, SECOND_DENOISER_PREFIX))
        return inner && name_is_denoiser_marker(inner) ? PART_MARKER : PART_DENOISER;
    if (starts_with_any(name, LIST("cond_stage_model.", "conditioner.", "text_encoders.")) ||
        starts_with(name, PIPELINE_PREFIX "text_encoder"))
        return PART_TEXT_ENCODER;
    if (name_within_vae(name))
        return PART_VAE;
    if (starts_with(name, "model_ema."))
        return PART_EMA;
    if (starts_with_any(name,
                        LIST("optimizer.", "optimizer_state.", "optimizer_states.", "optimizer_state_dict.")))
        return PART_OPTIMIZER;
    if (equals_any(name, LIST("v_pred", "ztsnr")) || starts_with(name, "edm_"))
        return PART_MARKER;
    return is_schedule(name) ? PART_SCHEDULE : PART_OTHER;
}

static const struct {
    const char *id, *label;
} parts[PART_COUNT] = {
    [PART_DENOISER] = {"denoiser", "denoiser"},
    [PART_TEXT_ENCODER] = {"text_encoder", "text encoder"},
    [PART_VAE] = {"vae", "VAE"},
    [PART_EMA] = {"ema", "EMA"},
    [PART_OPTIMIZER] = {"optimizer", "optimizer state"},
    [PART_SCHEDULE] = {"schedule", "noise schedule"},
    [PART_MARKER] = {"marker", "marker"},
    [PART_OTHER] = {"other", "other"},
};

const char *part_id(Part part)
{
    return parts[part].id;
}

const char *part_label(Part part)
{
    return parts[part].label;
}

const char *name_within_vae(const char *name)
{
    const char *rest = after_prefix(name, "first_stage_model.");
    rest = rest ? rest : after_prefix(name, PIPELINE_PREFIX "vae.");
    return rest ? rest : after_prefix(name, "vae.");
}

const char *name_after_missing_text_model(const char *name)
{
    const char *rest = after_prefix(name, CLIP_PREFIX);
    return rest && starts_with_any(rest, LIST("embeddings.", "encoder.", "final_layer_norm.")) ? rest : NULL;
}

const char *name_layer_number(const char *name, int *number)
{
    for (const char *word = name, *dot; (dot = strchr(word, '.')); word = dot + 1) {
        char *end = NULL;
        long value = isdigit((unsigned char)*word) ? strtol(word, &end, 10) : 0;
        if (end == dot && value < MAX_LAYER_NUMBER) {
            *number = (int)value;
            return word;
        }
    }
    return NULL;
}

/* Whether the text stands in the name between dots or its ends. */
static bool has_words(const char *name, const char *text)
{
    size_t length = strlen(text);
    for (const char *at = name; (at = strstr(at, text)); at++)
        if ((at == name || at[-1] == '.') && (at[length] == '.' || !at[length]))
            return true;
    return false;
}

static bool has_any_words(const char *name, const char *const *texts)
{
    while (*texts && !has_words(name, *texts))
        texts++;
    return *texts != NULL;
}

bool name_is_optional(const char *name)
{
    const char *const *buffers = LIST("position_ids", "logit_scale", "attn_mask", "inv_freq", "freqs",
                                      "pos_embed", "num_batches_tracked", "running_mean", "running_var");
    /* SD2 stops before its text encoder's last layer. */
    const char *const *unused = LIST("encoder.embed_tokens", "lm_head", "model_ema", "loss",
                                     "visual_projection", "cond_stage_model.model.transformer.resblocks.23");
    if (has_any_words(name, buffers) || has_any_words(name, unused) ||
        has_any_words(name, family_variant_layers()))
        return true;
    /* Of the text encoders, only OpenCLIP G has its projection used. */
    return has_words(name, "text_projection") && !has_words(name, "clip_g") &&
           !(starts_with(name, "conditioner.") && has_words(name, "model.text_projection"));
}

const int64_t clip_position_ids[CLIP_POSITIONS] = {
    0,  1,  2,  3,  4,  5,  6,  7,  8,  9,  10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25,
    26, 27, 28, 29, 30, 31, 32, 33, 34, 35, 36, 37, 38, 39, 40, 41, 42, 43, 44, 45, 46, 47, 48, 49, 50, 51,
    52, 53, 54, 55, 56, 57, 58, 59, 60, 61, 62, 63, 64, 65, 66, 67, 68, 69, 70, 71, 72, 73, 74, 75, 76,
};

bool name_is_position_ids(const char *name)
{
    return ends_with(name, "text_model.embeddings.position_ids");
}

bool name_is_attention_mask(const char *name)
{
    return ends_with(name, "attn_mask");
}
