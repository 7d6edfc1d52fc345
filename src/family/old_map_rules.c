/* Each network's layers, in diffusers' names and in the checkpoint's. */
#include "family/old_internal.h"

#include "family/names.h"

#include <stddef.h>

#define RULE(from, to, ...)                                                                                  \
    {                                                                                                        \
        .diffusers = from, .native = to, __VA_ARGS__                                                         \
    }
#define SAME(name, ...) RULE(name, name, __VA_ARGS__)
#define OLD(from, to, ...) RULE(from, to, .read_only = true, __VA_ARGS__)

/* UNet */

static const NameMapRule unet_resnet[] = {
    RULE("norm1", "in_layers.0"),
    RULE("conv1", "in_layers.2"),
    RULE("time_emb_proj", "emb_layers.1"),
    RULE("norm2", "out_layers.0"),
    RULE("conv2", "out_layers.3"),
    RULE("conv_shortcut", "skip_connection"),
    {0},
};

static const NameMapRule unet_projections[] = {
    SAME("to_q"), SAME("to_k"), SAME("to_v"), SAME("to_out.0"), OLD("to_out", "to_out.0"), {0},
};

static const NameMapRule unet_transformer[] = {
    SAME("attn#.", .inner = unet_projections),
    OLD("attn#.processor.", "attn#.", .inner = unet_projections),
    SAME("ff.net.0.proj"),
    SAME("ff.net.2"),
    SAME("norm#"),
    {0},
};

static const NameMapRule unet_attention[] = {
    SAME("transformer_blocks.#.", .inner = unet_transformer),
    SAME("proj_in"),
    SAME("proj_out"),
    SAME("norm"),
    {0},
};

static const NameMapRule unet[] = {
    RULE("down_blocks.#.attentions.#.", "input_blocks.#.1.", .inner = unet_attention, .step = 3, .offset = 1),
    RULE("up_blocks.#.attentions.#.", "output_blocks.#.1.", .inner = unet_attention, .step = 3),
    RULE("mid_block.attentions.0.", "middle_block.1.", .inner = unet_attention),
    RULE("down_blocks.#.resnets.#.", "input_blocks.#.0.", .inner = unet_resnet, .step = 3, .offset = 1),
    RULE("up_blocks.#.resnets.#.", "output_blocks.#.0.", .inner = unet_resnet, .step = 3),
    RULE("mid_block.resnets.#.", "middle_block.#.", .inner = unet_resnet, .step = 2),
    RULE("down_blocks.#.downsamplers.0.conv", "input_blocks.#.0.op", .step = 3, .offset = 3),
    /* At a level without attention the upsampler comes second. */
    RULE("up_blocks.0.upsamplers.0.conv", "output_blocks.2.1.conv", .only = FITS_SD1 | FITS_SD2),
    RULE("up_blocks.#.upsamplers.0.conv", "output_blocks.#.2.conv", .step = 3, .offset = 2),
    RULE("conv_in", "input_blocks.0.0"),
    RULE("conv_norm_out", "out.0"),
    RULE("conv_out", "out.2"),
    RULE("time_embedding.linear_#", "time_embed.#", .step = 2, .offset = -2),
    RULE("add_embedding.linear_#", "label_emb.0.#", .step = 2, .offset = -2),
    {0},
};

/* Flux */

static const NameMapRule flux_double[] = {
    RULE("attn.to_q", "img_attn.qkv", .fused_part = FUSED_QUERY),
    RULE("attn.to_k", "img_attn.qkv", .fused_part = FUSED_KEY),
    RULE("attn.to_v", "img_attn.qkv", .fused_part = FUSED_VALUE),
    RULE("attn.add_q_proj", "txt_attn.qkv", .fused_part = FUSED_QUERY),
    RULE("attn.add_k_proj", "txt_attn.qkv", .fused_part = FUSED_KEY),
    RULE("attn.add_v_proj", "txt_attn.qkv", .fused_part = FUSED_VALUE),
    RULE("attn.to_out.0", "img_attn.proj"),
    RULE("attn.to_add_out", "txt_attn.proj"),
    RULE("ff.net.0.proj", "img_mlp.0"),
    RULE("ff.net.2", "img_mlp.2"),
    RULE("ff_context.net.0.proj", "txt_mlp.0"),
    RULE("ff_context.net.2", "txt_mlp.2"),
    RULE("norm1.linear", "img_mod.lin"),
    RULE("norm1_context.linear", "txt_mod.lin"),
    RULE("attn.norm_q", "img_attn.norm.query_norm", .weight = ".scale"),
    RULE("attn.norm_k", "img_attn.norm.key_norm", .weight = ".scale"),
    RULE("attn.norm_added_q", "txt_attn.norm.query_norm", .weight = ".scale"),
    RULE("attn.norm_added_k", "txt_attn.norm.key_norm", .weight = ".scale"),
    {0},
};

static const NameMapRule flux_single[] = {
    RULE("attn.to_q", "linear1", .fused_part = FUSED_QUERY),
    RULE("attn.to_k", "linear1", .fused_part = FUSED_KEY),
    RULE("attn.to_v", "linear1", .fused_part = FUSED_VALUE),
    RULE("proj_mlp", "linear1", .fused_part = FUSED_MLP),
    RULE("proj_out", "linear2"),
    RULE("norm.linear", "modulation.lin"),
    RULE("attn.norm_q", "norm.query_norm", .weight = ".scale"),
    RULE("attn.norm_k", "norm.key_norm", .weight = ".scale"),
    {0},
};

static const NameMapRule xlabs_double[] = {
    RULE("qkv_lora1", "img_attn.qkv"),
    RULE("proj_lora1", "img_attn.proj"),
    RULE("qkv_lora2", "txt_attn.qkv"),
    RULE("proj_lora2", "txt_attn.proj"),
    {0},
};

static const NameMapRule xlabs_single[] = {
    RULE("qkv_lora", "linear1", .fused_part = FUSED_QUERY_KEY_VALUE),
    RULE("proj_lora", "linear2"),
    {0},
};

static const NameMapRule flux_embedder[] = {RULE("linear_1", "in_layer"), RULE("linear_2", "out_layer"), {0}};

static const NameMapRule flux[] = {
    RULE("transformer_blocks.#.", "double_blocks.#.", .inner = flux_double),
    RULE("single_transformer_blocks.#.", "single_blocks.#.", .inner = flux_single),
    OLD("double_blocks.#.processor.", "double_blocks.#.", .inner = xlabs_double),
    OLD("single_blocks.#.processor.", "single_blocks.#.", .inner = xlabs_single),
    OLD("single_blocks.#.linear1_qkv", "single_blocks.#.linear1", .fused_part = FUSED_QUERY_KEY_VALUE),
    RULE("x_embedder", "img_in"),
    RULE("context_embedder", "txt_in"),
    RULE("time_text_embed.timestep_embedder.", "time_in.", .inner = flux_embedder),
    RULE("time_text_embed.text_embedder.", "vector_in.", .inner = flux_embedder),
    RULE("time_text_embed.guidance_embedder.", "guidance_in.", .inner = flux_embedder),
    RULE("proj_out", "final_layer.linear"),
    RULE("norm_out.linear", "final_layer.adaLN_modulation.1", .fused_part = FUSED_SWAPPED),
    {0},
};

/* SD3 */

static const NameMapRule sd3_image_attention[] = {
    RULE("to_q", "qkv", .fused_part = FUSED_QUERY),
    RULE("to_k", "qkv", .fused_part = FUSED_KEY),
    RULE("to_v", "qkv", .fused_part = FUSED_VALUE),
    RULE("to_out.0", "proj"),
    RULE("norm_q", "ln_q"),
    RULE("norm_k", "ln_k"),
    {0},
};

static const NameMapRule sd3_joint[] = {
    RULE("attn.", "x_block.attn.", .inner = sd3_image_attention),
    RULE("attn2.", "x_block.attn2.", .inner = sd3_image_attention),
    RULE("attn.add_q_proj", "context_block.attn.qkv", .fused_part = FUSED_QUERY),
    RULE("attn.add_k_proj", "context_block.attn.qkv", .fused_part = FUSED_KEY),
    RULE("attn.add_v_proj", "context_block.attn.qkv", .fused_part = FUSED_VALUE),
    RULE("attn.to_add_out", "context_block.attn.proj"),
    RULE("attn.norm_added_q", "context_block.attn.ln_q"),
    RULE("attn.norm_added_k", "context_block.attn.ln_k"),
    RULE("ff.net.0.proj", "x_block.mlp.fc1"),
    RULE("ff.net.2", "x_block.mlp.fc2"),
    RULE("ff_context.net.0.proj", "context_block.mlp.fc1"),
    RULE("ff_context.net.2", "context_block.mlp.fc2"),
    RULE("norm1.linear", "x_block.adaLN_modulation.1"),
    RULE("norm1_context.linear", "context_block.adaLN_modulation.1", .fused_part = FUSED_SWAPPED_IF_LAST),
    {0},
};

static const NameMapRule sd3[] = {
    RULE("transformer_blocks.#.", "joint_blocks.#.", .inner = sd3_joint),
    RULE("pos_embed.proj", "x_embedder.proj"),
    RULE("pos_embed.pos_embed", "pos_embed", .weight = ""),
    SAME("context_embedder"),
    RULE("time_text_embed.timestep_embedder.linear_#", "t_embedder.mlp.#", .step = 2, .offset = -2),
    RULE("time_text_embed.text_embedder.linear_#", "y_embedder.mlp.#", .step = 2, .offset = -2),
    RULE("proj_out", "final_layer.linear"),
    RULE("norm_out.linear", "final_layer.adaLN_modulation.1", .fused_part = FUSED_SWAPPED),
    {0},
};

/* Text encoders */

static const NameMapRule clip_layer[] = {
    SAME("self_attn.q_proj"),
    SAME("self_attn.k_proj"),
    SAME("self_attn.v_proj"),
    SAME("self_attn.out_proj"),
    SAME("mlp.fc#"),
    SAME("layer_norm#"),
    OLD("self_attn.to_q", "self_attn.q_proj"),
    OLD("self_attn.to_k", "self_attn.k_proj"),
    OLD("self_attn.to_v", "self_attn.v_proj"),
    OLD("self_attn.to_out", "self_attn.out_proj"),
    {0},
};

static const NameMapRule clip[] = {
    SAME("text_model.encoder.layers.#.", .inner = clip_layer),
    OLD("encoder.layers.#.", "text_model.encoder.layers.#.", .inner = clip_layer),
    SAME("text_model.embeddings.token_embedding"),
    SAME("text_model.embeddings.position_embedding"),
    SAME("text_model.final_layer_norm"),
    SAME("text_projection"),
    {0},
};

static const NameMapRule open_clip_layer[] = {
    RULE("self_attn.q_proj", "attn.in_proj", .fused_part = FUSED_QUERY, .weight = "_weight"),
    RULE("self_attn.k_proj", "attn.in_proj", .fused_part = FUSED_KEY, .weight = "_weight"),
    RULE("self_attn.v_proj", "attn.in_proj", .fused_part = FUSED_VALUE, .weight = "_weight"),
    RULE("self_attn.out_proj", "attn.out_proj"),
    RULE("mlp.fc1", "mlp.c_fc"),
    RULE("mlp.fc2", "mlp.c_proj"),
    RULE("layer_norm#", "ln_#"),
    OLD("self_attn.to_q", "attn.in_proj", .fused_part = FUSED_QUERY, .weight = "_weight"),
    OLD("self_attn.to_k", "attn.in_proj", .fused_part = FUSED_KEY, .weight = "_weight"),
    OLD("self_attn.to_v", "attn.in_proj", .fused_part = FUSED_VALUE, .weight = "_weight"),
    OLD("self_attn.to_out", "attn.out_proj"),
    {0},
};

static const NameMapRule open_clip[] = {
    RULE("text_model.encoder.layers.#.", "transformer.resblocks.#.", .inner = open_clip_layer),
    OLD("encoder.layers.#.", "transformer.resblocks.#.", .inner = open_clip_layer),
    RULE("text_model.embeddings.token_embedding", "token_embedding"),
    RULE("text_model.embeddings.position_embedding", "positional_embedding", .weight = ""),
    RULE("text_model.final_layer_norm", "ln_final"),
    SAME("text_projection", .fused_part = FUSED_TRANSPOSED, .weight = ""),
    {0},
};

static const NameMapRule t5_layer[] = {
    SAME("SelfAttention.q"),
    SAME("SelfAttention.k"),
    SAME("SelfAttention.v"),
    SAME("SelfAttention.o"),
    SAME("SelfAttention.relative_attention_bias"),
    SAME("DenseReluDense.wi_#"),
    SAME("DenseReluDense.wo"),
    SAME("layer_norm"),
    {0},
};

static const NameMapRule t5[] = {
    SAME("encoder.block.#.layer.#.", .inner = t5_layer),
    SAME("encoder.final_layer_norm"),
    SAME("shared"),
    {0},
};

/* VAE */

static const NameMapRule vae_resnet[] = {
    SAME("norm#"), SAME("conv#"), RULE("conv_shortcut", "nin_shortcut"), {0}};

static const NameMapRule vae_attention[] = {
    RULE("group_norm", "norm"),
    RULE("to_q", "q"),
    RULE("to_k", "k"),
    RULE("to_v", "v"),
    RULE("to_out.0", "proj_out"),
    {0},
};

static const NameMapRule vae_level[] = {
    RULE("resnets.#.", "block.#.", .inner = vae_resnet),
    RULE("downsamplers.0.conv", "downsample.conv"),
    RULE("upsamplers.0.conv", "upsample.conv"),
    {0},
};

static const NameMapRule vae_half[] = {
    RULE("down_blocks.#.", "down.#.", .inner = vae_level),
    RULE("up_blocks.#.", "up.#.", .inner = vae_level, .step = -1, .offset = 3),
    RULE("mid_block.resnets.#.", "mid.block_#.", .inner = vae_resnet, .step = 1, .offset = 1),
    RULE("mid_block.attentions.0.", "mid.attn_1.", .inner = vae_attention),
    RULE("conv_norm_out", "norm_out"),
    SAME("conv_in"),
    SAME("conv_out"),
    {0},
};

static const NameMapRule vae[] = {
    SAME("encoder.", .inner = vae_half),
    SAME("decoder.", .inner = vae_half),
    SAME("quant_conv"),
    SAME("post_quant_conv"),
    {0},
};

const NameMapRoot name_map_roots[] = {
    {FITS_UNET, COMPONENT_DENOISER, "unet.", DENOISER_PREFIX, unet},
    {FITS_SD3, COMPONENT_DENOISER, "transformer.", DENOISER_PREFIX, sd3},
    {FITS_FLUX, COMPONENT_DENOISER, "transformer.", DENOISER_PREFIX, flux},
    {FITS_SD1, COMPONENT_CLIP, "text_encoder.", "cond_stage_model.transformer.", clip},
    {FITS_SD2, COMPONENT_CLIP, "text_encoder.", "cond_stage_model.model.", open_clip},
    {FITS_SDXL, COMPONENT_CLIP, "text_encoder.", "conditioner.embedders.0.transformer.", clip},
    {FITS_SDXL, COMPONENT_SECOND_CLIP, "text_encoder_2.", "conditioner.embedders.1.model.", open_clip},
    {FITS_SD3 | FITS_FLUX, COMPONENT_CLIP, "text_encoder.", "text_encoders.clip_l.transformer.", clip},
    {FITS_SD3, COMPONENT_SECOND_CLIP, "text_encoder_2.", "text_encoders.clip_g.transformer.", clip},
    {FITS_SD3, COMPONENT_T5, "text_encoder_3.", "text_encoders.t5xxl.transformer.", t5},
    {FITS_FLUX, COMPONENT_T5, "text_encoder_2.", "text_encoders.t5xxl.transformer.", t5},
    {FITS_UNET | FITS_SD3, COMPONENT_VAE, "vae.", "first_stage_model.", vae},
    {FITS_FLUX, COMPONENT_VAE, "vae.", "vae.", vae},
    {0},
};
