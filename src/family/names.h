/* What a tensor's name says about it, whatever the family. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define DENOISER_PREFIX "model.diffusion_model."

/* What stands before a denoiser's names, in files of any family. The last is empty. */
#define ANY_DENOISER_PREFIX LIST(DENOISER_PREFIX, "net.", "diffusion_model.", "transformer.", "unet.", "")

/* Stands before the folder's name in the keys of a pipeline's networks that a single file has no names for.
 */
#define PIPELINE_PREFIX "pipeline."
#define SECOND_DENOISER_PREFIX PIPELINE_PREFIX "transformer_"

typedef enum {
    PART_DENOISER,
    PART_TEXT_ENCODER,
    PART_VAE,
    PART_EMA,
    PART_OPTIMIZER,
    PART_SCHEDULE,
    PART_MARKER, /* its presence tells samplers how the model was trained */
    PART_OTHER,
    PART_COUNT,
} Part;

Part name_part(const char *name);
const char *part_id(Part part);    /* for JSON */
const char *part_label(Part part); /* for people */

/* Such as __index_timestep_zero__, by which ComfyUI knows a variant. The name is without its prefix. */
bool name_is_denoiser_marker(const char *name);

/* The name inside the VAE ("decoder.conv_in.bias"), or NULL for a tensor outside it. */
const char *name_within_vae(const char *name);
#define VAE_LAST_LAYER "decoder.up.0.block.0.conv1.weight" /* of the level that has the full resolution */

/* For NovelAI's spelling of a text-encoder name, what follows the missing "text_model."; else NULL. */
const char *name_after_missing_text_model(const char *name);
#define CLIP_PREFIX "cond_stage_model.transformer."
#define TEXT_MODEL_PREFIX CLIP_PREFIX "text_model."

/* CLIP's position_ids, and what they must hold. */
enum {
    CLIP_POSITIONS = 77
};
extern const int64_t clip_position_ids[CLIP_POSITIONS];
bool name_is_position_ids(const char *name);
bool name_is_attention_mask(const char *name); /* a buffer of 0 and -Inf */

/* A UNet's first convolution has this many input channels. */
enum {
    PLAIN_CHANNELS = 4,
    PIX2PIX_CHANNELS = 8,
    INPAINTING_CHANNELS = 9
};

/* Where the first number between dots stands in a name, or NULL. */
const char *name_layer_number(const char *name, int *number);

/* A tensor that a whole network may lack: a buffer, an unused layer, or one that only some variants have. */
bool name_is_optional(const char *name);
