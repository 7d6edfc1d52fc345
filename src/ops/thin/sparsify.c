/* sparsify: zeroes the lowest-scoring values of a model's linear weights. */
#include "format/metadata.h"
#include "ops/input.h"
#include "ops/lora/stack.h"
#include "ops/merge/merger.h"
#include "ops/operation.h"
#include "ops/thin/damage.h"
#include "ops/thin/pst.h"
#include "ops/thin/ramp.h"

#include <string.h>

static const Choice patterns[] = {
    {"none", NULL, "the lowest of the whole tensor"}, {"2:4", NULL, "keep two of every four in a row"}, {0}};

static const Option options[] = {
    {.name = "sparsity",
     .type = OPTION_WEIGHTS,
     .flags = OPTION_STORED,
     .value_name = "W",
     .help = "the share of zeros in each block"},
    {.name = "pattern",
     .type = OPTION_CHOICE,
     .flags = OPTION_STORED,
     .value_name = "N:M",
     .fallback = "none",
     .help = "instead of a sparsity, 2:4",
     .choices = patterns},
    {.name = "only",
     .type = OPTION_TEXT,
     .flags = OPTION_STORED | OPTION_REPEATED,
     .value_name = "TEXT",
     .help = "just the weights whose names hold it"},
    {0},
};

static const Option pst_options[] = {
    {.name = "weight-beta",
     .type = OPTION_NUMBER,
     .flags = OPTION_STORED,
     .value_name = "X",
     .fallback = "1",
     .help = "PST's weight of U V"},
    {.name = "mask-alpha1",
     .type = OPTION_NUMBER,
     .flags = OPTION_STORED,
     .value_name = "X",
     .fallback = "1",
     .help = "PST's weight of the scores A B"},
    {.name = "mask-alpha2",
     .type = OPTION_NUMBER,
     .flags = OPTION_STORED,
     .value_name = "X",
     .fallback = "1",
     .help = "and of those by row and column"},
    {0},
};

typedef struct {
    size_t tensor;
    int block;
} Thinned;

typedef struct {
    Analysis analysis;
    Thinned *items;
    size_t count;
} Tracker;

typedef struct {
    Merger merger;
    const double *sparsities; /* NULL for 2:4 */
    Ramp ramp;
    Tracker *tracker;
    size_t uneven; /* weights whose rows are no multiple of four long */
} Sparsifier;

static bool is_embedding(const char *key)
{
    for (const char *const *end =
             LIST("_emb.weight", "shared.weight", "wte.weight", "wpe.weight", "embed_tokens.weight",
                  "embed_positions.weight", "relative_attention_bias.weight");
         *end; end++)
        if (ends_with(key, *end))
            return true;
    /* diffusers' time_embedding and its like hold linear layers. */
    return strstr(key, "embedding") && !strstr(key, ".linear_") && !ends_with(key, "_proj.weight");
}

static bool is_linear(const Entry *entry)
{
    const Tensor *tensor = entry->tensor;
    return tensor->rank == 2 && tensor->elements && dtype_is_computed(tensor->dtype) &&
           entry->part != PART_EMA && entry->part != PART_OPTIMIZER && !is_embedding(entry->key) &&
           (ends_with(entry->key, ".weight") || strcmp(entry->key, "weight") == 0 ||
            ends_with(entry->key, "proj_weight") || ends_with(entry->key, "text_projection"));
}

static bool is_wanted(const Settings *settings, const Entry *entry)
{
    bool wanted = !settings_given(settings, "only");
    const char *text;
    for (size_t i = 0; !wanted && (text = settings_nth(settings, "only", i)); i++)
        wanted = strstr(entry->key, text) != NULL;
    return wanted;
}

static MaskStage choose_mask(Sparsifier *sparsifier, const Entry *entry, int block, const Pst *pst)
{
    MaskStage mask = {.gain = 1, .learn = pst ? pst_scores : NULL, .context = pst};
    if (sparsifier->sparsities) {
        double share = block == NO_BLOCK ? 0
                                         : ramp_sparsity(&sparsifier->ramp, sparsifier->ramp.step,
                                                         sparsifier->sparsities[block]);
        mask.lowest = mask_share(entry->tensor->elements, share);
    } else {

        mask.two_of_four = entry->tensor->shape[1] % 4 == 0;
        sparsifier->uneven += !mask.two_of_four;
    }
    return mask;
}

static bool add_weight(Sparsifier *sparsifier, const Entry *entry, const Pst *pst, bool wanted, Error *error)
{
    Merger *merger = &sparsifier->merger;
    const Model *model = merger->models[0];
    Plan *plan = merger->plan;
    Route route;
    Flow flow = {.count = entry->tensor->elements,
                 .sources = {source_from_file(&model->file, entry->tensor, (Window){0})},
                 .source_count = 1,
                 .routes = &route,
                 .route_count = 1};
    const Layer *baked = bake_find(&merger->bake, entry->key);
    if (!stream_add_tensor(&plan->stream, 0, entry->key, entry->tensor,
                           output_dtype(merger->settings, model_kept_dtype(model, entry->tensor)), &route,
                           error) ||
        (pst && !bake_add_stage(plan, &pst->layer, &flow, &route, error)) ||
        (baked && !bake_add_stage(plan, baked, &flow, &route, error)))
        return false;
    plan->fates[wanted ? FATE_THINNED : FATE_COMPUTED][entry->part]++;
    int block = merger->block_of[entry - model->entries];
    if (wanted)
        sparsifier->tracker->items[sparsifier->tracker->count++] = (Thinned){route.tensor, block};
    return (!wanted || mask_add_stage(plan, choose_mask(sparsifier, entry, block, pst), &flow, error)) &&
           stream_add_flow(&plan->stream, &flow, error);
}

static bool take(Merger *merger, const Entry *entry, bool *taken, Error *error)
{
    const Model *model = merger->models[0];
    Arena *arena = &merger->plan->stream.arena;
    const char *name = pst_plain_name(model, entry->key, arena);
    Pst *pst;
    if (!(name || fail_memory(error)) || !pst_find(model, entry, merger->settings, arena, &pst, error))
        return false;
    bool folded = pst_is_folded(model, entry->key),
         wanted = (pst || is_linear(entry)) && is_wanted(merger->settings, entry);
    *taken = folded || pst || wanted || name != entry->key;
    if (pst || wanted)
        return add_weight((Sparsifier *)merger, entry, pst, wanted, error);
    merger->plan->fates[folded ? FATE_FOLDED : FATE_COPIED][entry->part] += *taken;
    return name == entry->key ||
           merger_add_copy(merger, name, model, entry, model_kept_dtype(model, entry->tensor), error);
}

static bool conclude(Analysis *analysis, const Workplace *place, cJSON *findings, Error *error)
{
    const Tracker *tracker = (Tracker *)analysis;
    const Sink *sink = &place->stream->sinks[place->sink];
    Damages damages = {0};
    double zeros = 0, values = 0;
    for (const Thinned *item = tracker->items; item < tracker->items + tracker->count; item++) {
        const Effect *effect = &sink->effects[item->tensor];
        damage_add(damage_of(&damages, item->block), (Damage){sink->tensors[item->tensor].elements,
                                                              effect->zeros, effect->before, effect->change});
        zeros += (double)effect->zeros;
    }
    for (size_t i = 0; i < sink->count; i++)
        values += (double)sink->tensors[i].elements;
    bool ok = damage_report(&damages, place->blocks, "these weights", &analysis->notes, findings);
    lines_add(&analysis->notes,
              "%-8s those zeros are %.1f%% of the model's values, and make the file no smaller", "",
              100 * zeros / values);
    return ok || fail_memory(error);
}

static bool choose_sparsities(Sparsifier *sparsifier, const Settings *settings, Plan *plan, Error *error)
{
    if (!settings_given(settings, "sparsity"))
        return sparsifier->ramp.steps == 0 ||
               fail_usage(error, "a schedule goes with --sparsity, not with --pattern");
    if (!(sparsifier->sparsities = plan_resolve_weights(plan, settings, "sparsity", USE_MERGE, error)))
        return false;
    double most = 0;
    for (int i = 0; i < plan->blocks.count; i++) {
        double share = sparsifier->sparsities[i];
        if (share < 0 || share > 1)
            return fail_usage(error,
                              "--sparsity: %s is %g, but it is a share from 0 to 1, such as 0.5 for 50%%",
                              plan->blocks.items[i].name, share);
        most = GREATER(most, share);
    }
    const Ramp *ramp = &sparsifier->ramp;
    if (ramp->steps > 0)
        lines_add(&plan->notes, "%-8s step %.0f of %.0f gives %.4g where the final sparsity is %g",
                  "schedule", ramp->step, ramp->steps, ramp_sparsity(ramp, ramp->step, most), most);
    return true;
}

static bool plan_sparsify(const Settings *settings, Plan *plan, Error *error)
{
    if (settings_given(settings, "sparsity") == (settings_choice(settings, "pattern") != patterns))
        return fail_usage(error, "sparsify needs one of --sparsity W and --pattern 2:4");
    const Model *model =
        input_open_checkpoint(plan, settings->operands.items[0], NULL,
                              "which `sdbench lora prune` thins; --lora adds it to a model", error);
    if (!model)
        return false;
    Arena *arena = &plan->stream.arena;
    int *block_of = arena_alloc(arena, model->count, sizeof *block_of);
    Tracker tracker = {.analysis.conclude = conclude,
                       .items = arena_alloc(arena, model->count, sizeof(Thinned))};
    Sparsifier sparsifier = {{.settings = settings,
                              .plan = plan,
                              .models = {model},
                              .count = 1,
                              .block_of = block_of,
                              .take = take},
                             .tracker = arena_copy(arena, &tracker, sizeof tracker)};
    if (!block_of || !tracker.items || !sparsifier.tracker)
        return fail_memory(error);
    if (!ramp_from_settings(&sparsifier.ramp, settings, error) ||
        !model_blocks(model, family_first(model->families), &plan->blocks, block_of, error) ||
        !choose_sparsities(&sparsifier, settings, plan, error) ||
        !bake_plan(&sparsifier.merger.bake, model, block_of, settings, plan, 0, error) ||
        !stream_add_sink(&plan->stream, settings_text(settings, "output"),
                         metadata_inherit(model->file.metadata), error) ||
        !merger_fill_sink(&sparsifier.merger, error))
        return false;
    if (sparsifier.uneven == sparsifier.tracker->count)
        return fail(error, "%s has no linear weight%s%s", model->file.path,
                    settings_given(settings, "only") ? " that matches --only" : "",
                    sparsifier.uneven ? " whose rows are a multiple of four long" : "");
    if (sparsifier.uneven)
        lines_add(&plan->warnings,
                  "weights whose rows are no multiple of four long stay dense; there are %zu",
                  sparsifier.uneven);
    plan->stream.sinks->analysis = &sparsifier.tracker->analysis;
    return plan_copy_config(plan, model, error);
}

const Operation sparsify_operation = {
    .name = "sparsify",
    .summary = "zero a model's smallest weights, or fold a PST checkpoint",
    .operands = "IN",
    .min_operands = 1,
    .max_operands = 1,
    .tables = (const Option *const[]){output_options, options, ramp_options, lora_option, stack_options,
                                      pst_options, sweep_options, device_options, common_options, NULL},
    .plan = plan_sparsify,
};
