/* The family that metadata declares, and the table of kohya's training settings. */
#include "family/training_metadata.h"

#include <string.h>

const char *metadata_value(const cJSON *metadata, const char *key)
{
    const char *text = cJSON_GetStringValue(json_get(metadata, key));
    return text && *text && strcmp(text, "None") != 0 ? text : NULL;
}

/* The longest start wins, since "flux2" starts as "flux" does. */
static Family declared_by(const char *text)
{
    Family declared = FAMILY_UNKNOWN;
    size_t longest = 0;
    for (Family family = 0; family < family_count(); family++) {
        for (const char *const *start = family_traits(family)->declared_as; *start; start++) {
            if (strlen(*start) > longest && strncasecmp(text, *start, strlen(*start)) == 0) {
                longest = strlen(*start);
                declared = family;
            }
        }
    }
    return declared;
}

Family metadata_declared_family(const cJSON *metadata)
{
    static const char *const keys[] = {"ss_base_model_version", "modelspec.architecture"};
    for (size_t k = 0; k < COUNT_OF(keys); k++) {
        const char *text = metadata_value(metadata, keys[k]);
        Family declared = text ? declared_by(text) : FAMILY_UNKNOWN;
        if (declared != FAMILY_UNKNOWN)
            return declared;
    }
    const char *v2 = metadata_value(metadata, "ss_v2");
    return v2 && strcasecmp(v2, "true") == 0 ? declared_by("sd_v2") : FAMILY_UNKNOWN;
}

const TrainingSetting training_settings[] = {
    {"output_name", "name", ""},
    {"training_comment", "comment", ""},
    {"sd_model_name", "base", ""},
    {"base_model_version", "base", ""},
    {"sd_model_hash", "base", "hash "},
    {"vae_name", "base", "VAE "},
    {"clip_skip", "base", "clip skip "},
    {"network_module", "network", ""},
    {"network_dim", "network", "dim "},
    {"network_alpha", "network", "alpha "},
    {"network_dropout", "network", "dropout "},
    {"scale_weight_norms", "network", "max norm "},
    {"network_args", "network", ""},
    {"steps", "run", "step "},
    {"max_train_steps", "run", "planned steps "},
    {"epoch", "run", "epoch "},
    {"num_epochs", "run", "planned epochs "},
    {"total_batch_size", "run", "batch "},
    {"gradient_accumulation_steps", "run", "accumulation "},
    {"mixed_precision", "run", "precision "},
    {"seed", "run", "seed "},
    {"training_started_at", "run", "started "},
    {"training_finished_at", "run", "finished "},
    {"optimizer", "tuning", ""},
    {"learning_rate", "tuning", "rate "},
    {"unet_lr", "tuning", "UNet rate "},
    {"text_encoder_lr", "tuning", "text encoder rate "},
    {"lr_scheduler", "tuning", "schedule "},
    {"lr_warmup_steps", "tuning", "warm-up "},
    {"noise_offset", "noise", "offset "},
    {"adaptive_noise_scale", "noise", "adaptive "},
    {"ip_noise_gamma", "noise", "input perturbation "},
    {"multires_noise_iterations", "noise", "multires iterations "},
    {"multires_noise_discount", "noise", "multires discount "},
    {"min_snr_gamma", "noise", "min SNR "},
    {"zero_terminal_snr", "noise", "zero terminal SNR "},
    {"debiased_estimation", "noise", "debiased "},
    {"num_train_images", "data", "images "},
    {"num_reg_images", "data", "regularisation images "},
    {"resolution", "data", "resolution "},
    {"dataset_dirs", "folders", ""},
    {0},
};

const char *metadata_training_value(const cJSON *metadata, const TrainingSetting *setting)
{
    char key[48] = "ss_";
    stpcpy(key + strlen(key), setting->key);
    return metadata_value(metadata, key);
}
