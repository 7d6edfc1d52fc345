/* merge: its options, and the checks on whole models and weights. */
#include "format/metadata.h"
#include "ops/lora/stack.h"
#include "ops/merge/merger.h"
#include "ops/rule_option.h"

static const Choice vae_choices[] = {
    {"blend", NULL, "merge it by BASE's weight"},
    {"a", NULL, "keep A's"},
    {"b", NULL, "take B's"},
    {0},
};

const Option merge_options[] = {
    {.name = "method",
     .letter = 'm',
     .type = OPTION_CHOICE,
     .flags = OPTION_STORED,
     .value_name = "METHOD",
     .fallback = "weighted_sum",
     .help = "how to combine the models",
     .choices = &merge_methods[0].choice,
     .choice_stride = sizeof(Method)},
    {.name = "alpha",
     .type = OPTION_WEIGHTS,
     .flags = OPTION_STORED,
     .value_name = "W",
     .fallback = "0.5",
     .help = "alpha for each block"},
    {.name = "beta",
     .type = OPTION_WEIGHTS,
     .flags = OPTION_STORED,
     .value_name = "W",
     .fallback = "0.5",
     .help = "beta for each block"},
    {.name = "clip",
     .type = OPTION_FLAG,
     .flags = OPTION_STORED,
     .help = "keep each value between A's and B's"},
    {.name = "vae",
     .type = OPTION_MODEL,
     .flags = OPTION_STORED,
     .value_name = "FROM",
     .fallback = "blend",
     .help = "blend, a, b, or a VAE or checkpoint file",
     .choices = vae_choices},
    {.name = "prune",
     .type = OPTION_FLAG,
     .flags = OPTION_STORED,
     .help = "drop EMA weights and optimizer state"},
    RULE_OPTION("alpha for part of a block: IN04:attn2:0.5"),
    {0},
};

/* No preview can follow these. */
static const Option writing_options[] = {
    {.name = "rebasin",
     .type = OPTION_INTEGER,
     .flags = OPTION_STORED,
     .value_name = "N",
     .fallback = "0",
     .help = "1 first puts B's hidden units in A's order",
     .highest = 1000000},
    {.name = "networks-only",
     .type = OPTION_FLAG,
     .flags = OPTION_STORED | OPTION_SCRIPTS_ONLY,
     .help = "keep as in A what is no denoiser, text encoder or VAE"},
    {0},
};

static bool open_models(Merger *merger, const Method *method, Error *error)
{
    const Lines *paths = &merger->settings->operands;
    if (paths->count != (size_t)method->inputs)
        return fail_usage(error, "%s takes %d models (%s), not %zu; --method chooses another",
                          method->choice.name, method->inputs, method->inputs == 2 ? "A B" : "A B C",
                          paths->count);
    do {
        const Model *model = plan_open_input(merger->plan, paths->items[merger->count], NULL, error);
        if (!model || !merge_check_input(model, error))
            return false;
        merger->models[merger->count] = model;
    } while (++merger->count < method->inputs);
    return true;
}

static bool find_blocks(Merger *merger, Error *error)
{
    Plan *plan = merger->plan;
    int *assigned = arena_alloc(&plan->stream.arena, merger->models[0]->count, sizeof *assigned);
    if (!assigned)
        return fail_memory(error);
    merger->block_of = assigned;
    Family family;
    if (!model_shared_family(merger->models, (size_t)merger->count, &family, error) ||
        !model_blocks(merger->models[0], family, &plan->blocks, assigned, error))
        return false;
    if (plan->blocks.strays)
        lines_add(&plan->warnings, "tensors of A that fit no block of %s models %s: %zu",
                  family_label(family), blocks_have_base(family) ? "follow BASE" : "stay as they are",
                  plan->blocks.strays);
    return true;
}

static bool weigh_blocks(Merger *merger, const Method *method, Error *error)
{
    Plan *plan = merger->plan;
    const double *alpha = plan_resolve_weights(plan, merger->settings, "alpha", USE_MERGE, error);
    const double *beta = alpha;
    if (alpha && method->uses_beta)
        beta = plan_resolve_weights(plan, merger->settings, "beta", USE_MERGE, error);
    else if (settings_given(merger->settings, "beta"))
        lines_add(&plan->warnings, "--beta is ignored: %s has no beta", method->choice.name);
    for (int i = 0; alpha && method->beyond_range && i < plan->blocks.count; i++) {
        if (alpha[i] < 0 || alpha[i] > 1) {
            lines_add(&plan->warnings, "%s with alpha outside 0 to 1, as in %s, %s", method->choice.name,
                      plan->blocks.items[i].name, method->beyond_range);
            break;
        }
    }
    return beta && mix_init(&merger->mix, merger->settings, &plan->blocks, alpha, beta, error);
}

static bool plan_merge(const Settings *settings, Plan *plan, Error *error)
{
    const Method *method = (const Method *)settings_choice(settings, "method");
    Merger merger = {
        .settings = settings,
        .plan = plan,
        .networks_only = settings_given(settings, "networks-only"),
    };
    if (!open_models(&merger, method, error) || !find_blocks(&merger, error) ||
        !weigh_blocks(&merger, method, error) || !merger_plan_rebasin(&merger, error) ||
        !bake_plan(&merger.bake, merger.models[0], merger.block_of, settings, plan, 0, error))
        return false;
    const Model *a = merger.models[0];
    if (!stream_add_sink(&plan->stream, settings_text(settings, "output"), metadata_inherit(a->file.metadata),
                         error) ||
        !merger_choose_vae(&merger, error) || !merger_fill_sink(&merger, error) ||
        !plan_copy_config(plan, a, error))
        return false;
    rules_report(&merger.mix.rules, merger.rule_uses, "tensor", plan);
    if (plan->companion_count && merger.widened)
        lines_add(&plan->warnings,
                  "%s is A's config, but the output has more input channels; correct its in_channels",
                  plan->companions[0].path);
    if (plan_count(plan, FATE_MERGED) == 0)
        lines_add(&plan->warnings, "no tensor is merged: the inputs share no weights that can be blended");
    return merger_compare_markers(&merger, error);
}

const Operation merge_operation = {
    .name = "merge",
    .summary = "merge two or three checkpoints, with a weight for each block",
    .operands = "A B [C]",
    .min_operands = 2,
    .max_operands = 3,
    .tables = (const Option *const[]){output_options, merge_options, writing_options, sweep_options,
                                      device_options, common_options, lora_option, stack_options, NULL},
    .plan = plan_merge,
};
