/* Scale factors that need the weights. The result's nodes multiply by factors that are still
 * empty, and an analysis fills those in before the write. */
#include "ops/bake/tensor_delta.h"
#include "ops/lora_scale/internal.h"
#include "ops/lora_scale/underflow.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>

#define SMALLEST_DIVISOR 1e-6

enum {
    WAITS_PER_TILE = 6
};

bool measured_scale_open(MeasuredScale *measured, const Rescaler *rescaler, Error *error)
{
    Step *step = rescaler->step;
    measured->lora = rescaler->lora;
    measured->graph = step->graph;
    measured->scalings = rescaler->scalings;
    if (!settings_given(&step->settings, "base"))
        return true;
    const Model *base = binding_base(step, error);
    return base && binding_init(&measured->binding, base, measured->lora, step, error);
}

static bool place_on_base(const MeasuredScale *measured, size_t index, MeasuredModule *own, Error *error)
{
    if (!measured->binding.targets[index].entry)
        return fail(error, "it has no match in %s", measured->binding.model->file.path);
    Tensor weight;
    if (!binding_whole_delta(&measured->binding, index, 1, measured->graph, &weight, &own->delta, error))
        return false;
    own->tensor_delta =
        (TensorDelta){own->delta.rows, tensor_delta_like(&weight).columns, &own->delta, &own->delta};
    own->base = node_window(measured->graph, weight.value,
                            (Window){.first = (uint64_t)own->delta.shift * own->tensor_delta.columns},
                            own->tensor_delta.rows * own->tensor_delta.columns);
    own->delta.shift = 0;
    if (own->delta.transposed) {
        own->tensor_delta =
            (TensorDelta){own->tensor_delta.columns, own->tensor_delta.rows, &own->delta, &own->delta};
        own->base = node_transposed(measured->graph, own->base, own->tensor_delta.columns);
        module_delta_transpose(&own->delta, own->tensor_delta.rows);
    }
    return true;
}

/* One factor has the axis of the magnitude, and is multiplied along it. */
static bool prepare_dora(MeasuredScale *measured, MeasuredModule *own, Error *error)
{
    const LoraModule *module = own->module;
    if (module->type != LORA_PLAIN && module->type != LORA_LOHA)
        return fail(
            error,
            "no factor of this DoRA can be scaled row by row; `sdbench lora merge --base` can scale it");
    Role role = own->delta.by_input ? ROLE_RIGHT : ROLE_LEFT;
    uint64_t count = module_delta_vector(&own->delta)->elements;
    LoraTerm term = lora_term(module, 0);
    if (own->delta.by_input && term.right->elements / term.right->shape[0] % count)
        return fail(error, "its magnitude does not fit its down factor");
    own->gains = arena_try_alloc(&measured->graph->arena, count, sizeof(double));
    own->magnitudes = arena_try_alloc(&measured->graph->arena, count, sizeof(double));
    own->values[role] =
        node_multiplied(measured->graph, module->tensors[role]->value, own->gains, count,
                        own->delta.by_input    ? term.right->elements / term.right->shape[0] / count
                        : term.left_transposed ? 1
                                               : term.rank);
    own->values[ROLE_MAGNITUDE] = node_of_memory(measured->graph, own->magnitudes, DTYPE_F64, count);
    return (own->gains && own->magnitudes) || fail_memory(error);
}

/* What multiplies each tensor, were there no magnitude. */
static bool choose(const LoraModule *module, double factor, Scaling *scaling, Error *error)
{
    LoraModule plain = *module;
    plain.tensors[ROLE_MAGNITUDE] = NULL;
    return scaling_choose(&plain, factor, false, scaling, error);
}

bool measured_scale_add(MeasuredScale *measured, size_t index, double factor, Scaling *scaling, Error *error)
{
    const LoraModule *module = &measured->lora->modules[index];
    if (!measured->modules)
        measured->modules =
            arena_alloc(&measured->graph->arena, measured->lora->count, sizeof(MeasuredModule));
    assert(measured->count < measured->lora->count);
    MeasuredModule *own = &measured->modules[measured->count++];
    *own = (MeasuredModule){.module = module, .factor = factor};
    bool dora = module->tensors[ROLE_MAGNITUDE] != NULL;
    if (!(measured->binding.model ? place_on_base(measured, index, own, error)
                                  : module_delta_init(&own->delta, measured->lora, module, 1, error)) ||
        !choose(module, 0.5, scaling, error))
        return false;
    /* The trial factor of 0.5 has shown which tensors the real one will multiply. */
    for (Role role = 0; role <= ROLE_UP_BIAS; role++) {
        if (module->tensors[role] && scaling->factors[role] != 1 && (!dora || role >= ROLE_BIAS))
            own->values[role] = node_multiplied(measured->graph, module->tensors[role]->value,
                                                &own->factors[role], 1, UINT64_MAX);
        scaling->factors[role] = 1;
    }
    scaling->values = own->values;
    return !dora || prepare_dora(measured, own, error);
}

static void measure_tile(void *delta, Algebra *algebra, const Tile *tile)
{
    module_delta_measure(algebra, delta, tile);
}

/* With g = m / |W + Δ| and u = 1 - s + s g, the weight at strength s is u (W + Δ s g / u): a DoRA again. */
static void compute_dora(Algebra *algebra, MeasuredModule *own)
{
    const Tensor *vector = module_delta_vector(&own->delta);
    AxisSums *sums = calloc(vector->elements, sizeof *sums);
    if (!sums)
        algebra_fail(algebra, "out of memory");
    tensor_delta_walk(algebra, &own->tensor_delta, own->base, sums, measure_tile, &own->delta);
    const double *magnitudes = matrix_fetch(algebra, factors_read_whole(algebra, vector));
    for (size_t i = 0; sums && magnitudes && i < vector->elements; i++) {
        double s = own->factor, g = magnitudes[i] / axis_norm(sums[i], 1), u = 1 - s + s * g;
        if (!(fabs(u) > SMALLEST_DIVISOR))
            algebra_fail(
                algebra,
                isnan(u)
                    ? "it or the base holds NaN or Inf" NON_FINITE_ADVICE
                    : "at this strength no DoRA has its effect; `sdbench lora merge --base` can scale it");
        own->gains[i] = s * g / u;
        own->magnitudes[i] = u * axis_norm(sums[i], own->gains[i]);
    }
    free(sums);
}

static void compute_factors(void *context, Algebra *algebra, size_t index)
{
    const MeasuredScale *measured = context;
    MeasuredModule *own = &measured->modules[index];
    if (measured->measure)
        own->factor = measured->measure(measured, algebra, own);
    Scaling scaling = {0};
    if (!isfinite(own->factor))
        algebra_fail(algebra, "it, the base or the probe holds NaN or Inf" NON_FINITE_ADVICE);
    algebra->failed =
        algebra->failed || (own->factor != 0 && !choose(own->module, own->factor, &scaling, &algebra->error));
    for (Role role = 0; role < ROLE_OTHER; role++)
        own->factors[role] = scaling.factors[role];
    if (own->gains)
        compute_dora(algebra, own);
    if (algebra->failed && algebra->error.kind == ERROR_FAILED)
        error_prefix(&algebra->error, "%s: module %.200s", measured->lora->file->path, own->module->name);
}

static bool run(Analysis *analysis, const RunContext *context, Error *error)
{
    MeasuredScale *measured = (MeasuredScale *)analysis;
    return analysis_share(context, &(ParallelFor){measured->count, compute_factors, measured, 0}, error) &&
           underflow_check(context->step, measured->lora, measured->scalings, &analysis->warnings, error);
}

/* With a base, the change is formed for the whole layer. Without one, the factors alone give its norm. */
static void estimate(const Analysis *analysis, Work *work)
{
    const MeasuredScale *measured = (const MeasuredScale *)analysis;
    for (const MeasuredModule *own = measured->modules; own < measured->modules + measured->count; own++) {
        double rank = (double)own->module->rank, edges = (double)(own->module->rows + own->module->columns);
        double values = own->base ? (double)own->tensor_delta.rows * (double)own->tensor_delta.columns : 0;
        work_add_products(work, values * rank, DTYPE_F32);
        work_add_products(work, edges * rank * rank / 2, DTYPE_F64);
        work->values += 2 * values + edges * rank;
        work->transferred += sizeof(float) * (values + edges * rank);
        work->waits +=
            WAITS_PER_TILE * (1 + (own->base ? (double)own->tensor_delta.rows /
                                                   (double)tensor_delta_tile_rows(&own->tensor_delta)
                                             : 0));
    }
}

void measured_scale_request(MeasuredScale *measured, Step *step)
{
    measured->analysis.estimate = estimate;
    measured->analysis.run = run;
    step->analysis = &measured->analysis;
    step->graph->needs |= NEEDS_PRODUCTS;
}
