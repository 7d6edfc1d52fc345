/* merge: its options, and the checks on whole models and weights. */
#include "base/text.h"
#include "format/metadata.h"
#include "ops/merge/merger.h"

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
                  family_label(family), family == FAMILY_FLUX ? "stay as they are" : "follow BASE",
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
    if (!beta || !method_blends(method, &plan->blocks, alpha, beta, merger->blends, error))
        return false;
    for (int i = 0; i < plan->blocks.count; i++)
        if (!(merger->stages[i] = stage_blend(&plan->stream.arena, &merger->blends[i])))
            return fail_memory(error);
    return true;
}

/* A denoiser that came without its prefix goes out without, unless it has become a whole checkpoint. */
static void restore_bare_names(const Merger *merger)
{
    const Sink *sink = merger->plan->stream.sinks;
    for (size_t i = 0; merger->models[0]->bare && !merger->gained_parts && i < sink->count; i++) {
        const char *bare = after_prefix(sink->tensors[i].name, DENOISER_PREFIX);
        if (bare && family_has_denoiser_name(merger->models[0]->families, bare))
            sink->tensors[i].name = bare;
    }
}

static bool plan_merge(const Settings *settings, Plan *plan, Error *error)
{
    const Method *method = (const Method *)settings_choice(settings, "method");
    Merger merger = {
        .settings = settings,
        .plan = plan,
        .clip = settings_given(settings, "clip"),
        .prune = settings_given(settings, "prune"),
    };
    if (!open_models(&merger, method, error) || !find_blocks(&merger, error) ||
        !weigh_blocks(&merger, method, error))
        return false;
    const Model *a = merger.models[0];
    if (!stream_add_sink(&plan->stream, settings_text(settings, "output"), metadata_inherit(a->file.metadata),
                         error) ||
        !merger_choose_vae(&merger, error) || !merger_add_tensors(&merger, error) ||
        !merger_add_vae(&merger, error))
        return false;
    restore_bare_names(&merger);
    if (!plan_copy_config(plan, a, error))
        return false;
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
    .tables = (const Option *const[]){output_options, merge_options, sweep_options, device_options,
                                      common_options, NULL},
    .plan = plan_merge,
};
