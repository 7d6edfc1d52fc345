#include "model/names.h"

#include "base/text.h"

#include <string.h>

static bool is_schedule(const char *name)
{
    return starts_with_any(name, LIST("model.model_sampling.", "model_sampling.", "posterior_")) ||
           equals_any(name, LIST("betas", "alphas", "alphas_cumprod", "alphas_cumprod_prev",
                                 "sqrt_alphas_cumprod", "sqrt_one_minus_alphas_cumprod",
                                 "log_one_minus_alphas_cumprod", "sqrt_recip_alphas_cumprod",
                                 "sqrt_recipm1_alphas_cumprod", "logvar", "lvlb_weights", "denoiser.sigmas"));
}

Part name_part(const char *name)
{
    if (starts_with(name, DENOISER_PREFIX))
        return PART_DENOISER;
    if (starts_with_any(name, LIST("cond_stage_model.", "conditioner.", "text_encoders.")))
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
    [PART_SCALE] = {"scale", "FP8 scale"},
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
    return rest ? rest : after_prefix(name, "vae.");
}

const char *name_after_missing_text_model(const char *name)
{
    const char *rest = after_prefix(name, "cond_stage_model.transformer.");
    return rest && starts_with_any(rest, LIST("embeddings.", "encoder.", "final_layer_norm.")) ? rest : NULL;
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

bool name_is_first_convolution(const char *name)
{
    /* EMA copies have the same name without its dots. */
    return equals_any(name, LIST(DENOISER_PREFIX "input_blocks.0.0.weight",
                                 "model_ema.diffusion_modelinput_blocks00weight", "conv_in.weight"));
}
