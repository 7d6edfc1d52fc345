/* lora merge, resize and convert: one arrangement, asked for in three ways. */
#include "ops/lora/match.h"
#include "ops/operation.h"
#include "ops/rewrite/arrange.h"

static const Option base_options[] = {BASE_OPTION("the checkpoint that DoRA and IA3 modules are for"), {0}};

static bool plan_merge(const Settings *settings, Plan *plan, Error *error)
{
    return arrange(&(Arrangement){.stacked = true, .ranks = ranks_from_settings(settings)}, settings, plan,
                   error);
}

const Operation lora_merge_operation = {
    .name = "lora merge",
    .summary = "join LoRAs into one that is exactly their stack",
    .operands = "LORA...",
    .min_operands = 1,
    .max_operands = MAX_STACK,
    .first_lora = 1,
    .tables = (const Option *const[]){output_options, stack_options, rank_options, base_options,
                                      sweep_options, device_options, common_options, NULL},
    .plan = plan_merge,
};

static bool plan_resize(const Settings *settings, Plan *plan, Error *error)
{
    Ranks ranks = ranks_from_settings(settings);
    return (ranks_limit_any(&ranks) ||
            fail_usage(error, "lora resize needs --rank N, or a criterion such as --keep fro:0.95")) &&
           arrange(&(Arrangement){.ranks = ranks}, settings, plan, error);
}

const Operation resize_operation = {
    .name = "lora resize",
    .summary = "lower a LoRA's rank, keeping the best fit",
    .operands = "IN",
    .min_operands = 1,
    .max_operands = 1,
    .tables = (const Option *const[]){output_options, rank_options, base_options, sweep_options,
                                      device_options, common_options, NULL},
    .plan = plan_resize,
};

static const Choice namings[] = {
    [NAMING_KOHYA] = {"kohya", " a1111 webui sd-scripts ", "lora_unet_..., for A1111, Forge and trainers"},
    [NAMING_DIFFUSERS] = {"diffusers", " peft ", "unet...lora_A, with alpha folded in"},
    [NAMING_COMFY] = {"comfy", " comfyui ", "diffusion_model. and the checkpoint's paths"},
    {0},
};

static const Option naming_options[] = {
    {.name = "naming",
     .type = OPTION_CHOICE,
     .flags = OPTION_STORED,
     .value_name = "TOOL",
     .fallback = "kohya",
     .help = "whose names to write",
     .choices = namings},
    {0},
};

static bool plan_convert(const Settings *settings, Plan *plan, Error *error)
{
    NamingKind kind = (NamingKind)(settings_choice(settings, "naming") - namings);
    return arrange(&(Arrangement){.naming = &kind}, settings, plan, error);
}

const Operation lora_convert_operation = {
    .name = "lora convert",
    .summary = "rename a LoRA for kohya, diffusers or ComfyUI, keeping its effect",
    .operands = "IN",
    .min_operands = 1,
    .max_operands = 1,
    .tables = (const Option *const[]){output_options, naming_options, base_options, sweep_options,
                                      device_options, common_options, NULL},
    .plan = plan_convert,
};
