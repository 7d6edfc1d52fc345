/* lora rescale: makes "this weight with these block weights" the new target weight. */
#include "base/text.h"
#include "ops/lora/late.h"
#include "ops/operation.h"
#include "ops/rule_option.h"

#include <math.h>
#include <string.h>

static const Choice scale_targets[] = {
    {"up_down", " up-down updown ", "both factors, by the square root"},
    {"alpha", NULL, "alpha alone, which some loaders ignore"},
    {0},
};

static bool check_not_zero(const char *text, Error *error)
{
    double value;
    return (parse_number(text, &value) && value != 0) ||
           fail_usage(error, "a target of 0 cannot be reached: at weight 0 a LoRA does nothing");
}

static const Option options[] = {
    {.name = "current",
     .type = OPTION_NUMBER,
     .flags = OPTION_STORED,
     .value_name = "X",
     .fallback = "1",
     .help = "the weight that you use it at now"},
    {.name = "target",
     .type = OPTION_NUMBER,
     .flags = OPTION_STORED,
     .value_name = "X",
     .fallback = "1",
     .help = "the weight that should give that effect",
     .check = check_not_zero},
    {.name = "blocks",
     .type = OPTION_WEIGHTS,
     .flags = OPTION_STORED,
     .value_name = "W",
     .fallback = "1",
     .help = "a weight for each block; 0 leaves it out"},
    {.name = "scale-target",
     .type = OPTION_CHOICE,
     .flags = OPTION_STORED,
     .value_name = "WHAT",
     .fallback = "up_down",
     .help = "which tensors to multiply",
     .choices = scale_targets},
    {.name = "replace-meta",
     .type = OPTION_FLAG,
     .flags = OPTION_STORED,
     .help = "start from empty metadata"},
    RULE_OPTION("weight for part of a block: M00:attn2:0.5"),
    BASE_OPTION("the checkpoint that a DoRA is for"),
    {0},
};

static bool choose_scalings(Rescaler *rescaler, LateScaling *late, const double *weights, Error *error)
{
    const Lora *lora = rescaler->lora;
    double overall =
        settings_number(rescaler->settings, "current") / settings_number(rescaler->settings, "target");

    size_t zeroed = 0, rule_uses[MAX_RULES] = {0};
    Rules rules = {0};
    if (!rules_from_settings(&rules, rescaler->settings, &lora->blocks, error))
        return false;
    for (size_t i = 0; i < lora->count; i++) {
        const LoraModule *module = &lora->modules[i];
        int rule = scaling_rule(&rules, module);
        if (rule != NO_RULE)
            rule_uses[rule]++;
        double factor = scaling_factor(overall, &lora->blocks, weights, &rules, module);
        Scaling *scaling = &rescaler->scalings[i];
        bool needs_base =
            late->matching.model && module->tensors[ROLE_MAGNITUDE] && factor != 0 && factor != 1;
        if (needs_base ? !late_add(late, i, factor, scaling, error)
                       : !scaling_choose(module, factor, rescaler->by_alpha, scaling, error))
            return fail_within(error, "%s: module %.200s", lora->file->path, module->name);
        rescaler->strongest = fmax(rescaler->strongest, fabs(factor));
        zeroed += factor == 0 && !scaling->left_out;
    }
    rules_report(&rules, rule_uses, "module", rescaler->plan);
    if (zeroed)
        lines_add(
            &rescaler->plan->warnings,
            "%zu modules of weight 0 are written as zeros: this naming numbers them, and allows no gaps",
            zeroed);
    return rescaler->strongest > 0 ||
           fail(error, "%s: %s, so nothing of the LoRA would be left", lora->file->path,
                overall == 0  ? "--current is 0"
                : rules.count ? "--blocks and --rule give every module 0"
                              : "--blocks is 0 wherever it has modules");
}

static bool plan_rescale(const Settings *settings, Plan *plan, Error *error)
{
    Rescaler rescaler;
    LateScaling *late = arena_alloc(&plan->stream.arena, 1, sizeof *late);
    if (!(late || fail_memory(error)) || !rescaler_open(&rescaler, settings, plan, error) ||
        !late_open(late, &rescaler, error))
        return false;
    rescaler.by_alpha = strcmp(settings_text(settings, "scale-target"), "alpha") == 0;
    const double *weights = plan_resolve_weights(plan, settings, "blocks", USE_LORA, error);
    if (!weights || !choose_scalings(&rescaler, late, weights, error))
        return false;
    if (late->count)
        late_request(late, plan);
    return rescaler_write(&rescaler, error);
}

const Operation rescale_operation = {
    .name = "lora rescale",
    .summary = "multiply a LoRA's effect, overall and by block",
    .operands = "IN",
    .min_operands = 1,
    .max_operands = 1,
    .tables =
        (const Option *const[]){output_options, options, sweep_options, device_options, common_options, NULL},
    .plan = plan_rescale,
};
