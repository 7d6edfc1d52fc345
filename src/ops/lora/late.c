#include "ops/lora/late.h"

#include "ops/lora/walk.h"

#include <math.h>
#include <stdlib.h>

#define SMALLEST_DIVISOR 1e-6

enum {
    WAITS_PER_TILE = 6
};

bool late_open(LateScaling *late, const Rescaler *rescaler, Error *error)
{
    Plan *plan = rescaler->plan;
    late->lora = rescaler->lora;
    late->arena = &plan->stream.arena;
    if (!settings_given(rescaler->settings, "base"))
        return true;
    const Model *base = match_open_base(rescaler->settings, plan, error);
    return base && match_lora(&late->matching, base, late->lora, plan, error);
}

static bool place_on_base(const LateScaling *late, size_t index, LateModule *own, Error *error)
{
    const Entry *entry = late->matching.targets[index].entry;
    if (!entry)
        return fail(error, "it has no match in %s", late->matching.model->file.path);
    if (!match_patch(&late->matching, index, 1, &own->patch, error))
        return false;
    own->layer = (Layer){own->patch.rows, layer_like(entry->tensor).columns, &own->patch, &own->patch};
    own->base = source_from_file(&late->matching.model->file, entry->tensor,
                                 (Window){.first = (uint64_t)own->patch.shift * own->layer.columns});
    own->patch.shift = 0;
    return true;
}

/* One factor has the axis of the magnitude, and is multiplied along it. */
static bool prepare_dora(LateScaling *late, LateModule *own, Error *error)
{
    const LoraModule *module = own->module;
    if (module->type != LORA_PLAIN && module->type != LORA_LOHA)
        return fail(
            error,
            "no factor of this DoRA can be scaled row by row; `sdbench lora merge --base` can scale it");
    Role role = own->patch.by_input ? ROLE_RIGHT : ROLE_LEFT;
    uint64_t count = patch_vector(&own->patch)->elements;
    LoraTerm term = lora_term(module, 0);
    if (own->patch.by_input && term.right->elements / term.right->shape[0] % count)
        return fail(error, "its magnitude does not fit its down factor");
    own->gains = arena_alloc(late->arena, count, sizeof(double));
    own->magnitudes = arena_alloc(late->arena, count, sizeof(double));
    own->multipliers[role] =
        (Multipliers){late->lora->file, own->gains, count,
                      own->patch.by_input    ? term.right->elements / term.right->shape[0] / count
                      : term.left_transposed ? 1
                                             : term.rank};
    own->sources[role] = source_multiplied(module->tensors[role], &own->multipliers[role]);
    own->sources[ROLE_MAGNITUDE] = source_from_memory(own->magnitudes, DTYPE_F64);
    return (own->gains && own->magnitudes) || fail_memory(error);
}

/* What multiplies each tensor, were there no magnitude. */
static bool choose(const LoraModule *module, double factor, Scaling *scaling, Error *error)
{
    LoraModule plain = *module;
    plain.tensors[ROLE_MAGNITUDE] = NULL;
    return scaling_choose(&plain, factor, false, scaling, error);
}

bool late_add(LateScaling *late, size_t index, double factor, Scaling *scaling, Error *error)
{
    const LoraModule *module = &late->lora->modules[index];
    if (!late->modules && !(late->modules = arena_alloc(late->arena, late->lora->count, sizeof(LateModule))))
        return fail_memory(error);
    LateModule *own = &late->modules[late->count++];
    *own = (LateModule){.module = module, .factor = factor};
    bool dora = module->tensors[ROLE_MAGNITUDE] != NULL;
    if (!(late->matching.model ? place_on_base(late, index, own, error)
                               : patch_init(&own->patch, late->lora, module, 1, error)) ||
        !choose(module, 0.5, scaling, error))
        return false;
    for (Role role = 0; role <= ROLE_UP_BIAS; role++) {
        if (module->tensors[role] && scaling->factors[role] != 1 && (!dora || role >= ROLE_BIAS)) {
            own->multipliers[role] = (Multipliers){late->lora->file, &own->factors[role], 1, UINT64_MAX};
            own->sources[role] = source_multiplied(module->tensors[role], &own->multipliers[role]);
        }
        scaling->factors[role] = 1;
    }
    scaling->sources = own->sources;
    return !dora || prepare_dora(late, own, error);
}

static void survey_tile(void *patch, Algebra *algebra, const Tile *tile)
{
    patch_survey(algebra, patch, tile);
}

/* With g = m / |W + Δ| and u = 1 - s + s g, the weight at strength s is u (W + Δ s g / u): a DoRA again. */
static void settle_dora(Algebra *algebra, LateModule *own)
{
    const Tensor *vector = patch_vector(&own->patch);
    AxisSums *sums = calloc(vector->elements, sizeof *sums);
    if (!sums)
        algebra_fail(algebra, "out of memory");
    layer_walk(algebra, &own->layer, &own->base, sums, survey_tile, &own->patch);
    const double *magnitudes = matrix_fetch(algebra, factors_read_whole(algebra, own->patch.file, vector));
    for (size_t i = 0; sums && magnitudes && i < vector->elements; i++) {
        double s = own->factor, g = magnitudes[i] / axis_norm(sums[i], 1), u = 1 - s + s * g;
        if (!(fabs(u) > SMALLEST_DIVISOR))
            algebra_fail(
                algebra,
                isnan(u)
                    ? "it or the base holds NaN or Inf"
                    : "at this strength no DoRA has its effect; `sdbench lora merge --base` can scale it");
        own->gains[i] = s * g / u;
        own->magnitudes[i] = u * axis_norm(sums[i], own->gains[i]);
    }
    free(sums);
}

static void settle(void *context, Algebra *algebra, size_t index)
{
    const LateScaling *late = context;
    LateModule *own = &late->modules[index];
    if (late->measure)
        own->factor = late->measure(late, algebra, own);
    Scaling scaling = {0};
    if (!isfinite(own->factor))
        algebra_fail(algebra, "it, the base or the probe holds NaN or Inf");
    algebra->failed =
        algebra->failed || (own->factor != 0 && !choose(own->module, own->factor, &scaling, &algebra->error));
    for (Role role = 0; role < ROLE_OTHER; role++)
        own->factors[role] = scaling.factors[role];
    if (own->gains)
        settle_dora(algebra, own);
    if (algebra->failed && algebra->error.kind == ERROR_FAILED)
        error_prefix(&algebra->error, "%s: module %.200s", late->lora->file->path, own->module->name);
}

static bool run(Analysis *analysis, const Workplace *place, Error *error)
{
    return analysis_share(place, &(Pieces){((LateScaling *)analysis)->count, settle, analysis, 0}, error);
}

/* With a base, the change is formed for the whole layer. Without one, the factors alone give its norm. */
static void estimate(const Analysis *analysis, Work *work)
{
    const LateScaling *late = (const LateScaling *)analysis;
    for (const LateModule *own = late->modules; own < late->modules + late->count; own++) {
        double rank = (double)own->module->rank, edges = (double)(own->module->rows + own->module->columns);
        double values = own->base.read ? (double)own->layer.rows * (double)own->layer.columns : 0;
        work_add_products(work, values * rank, DTYPE_F32);
        work_add_products(work, edges * rank * rank / 2, DTYPE_F64);
        work->values += 2 * values + edges * rank;
        work->transferred += sizeof(float) * (values + edges * rank);
        work->waits +=
            WAITS_PER_TILE *
            (1 + (own->base.read ? (double)own->layer.rows / (double)layer_tile_rows(&own->layer) : 0));
    }
}

void late_request(LateScaling *late, Plan *plan)
{
    late->analysis.estimate = estimate;
    late->analysis.run = run;
    plan->stream.sinks->analysis = &late->analysis;
    plan->needs |= NEEDS_PRODUCTS;
}
