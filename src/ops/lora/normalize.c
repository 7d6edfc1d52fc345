/* lora normalize: a factor for each module, from its effect on probe inputs or from its norm. */
#include "base/json.h"
#include "base/random.h"
#include "ops/lora/late.h"
#include "ops/lora/measure.h"
#include "ops/lora/walk.h"
#include "ops/operation.h"

#include <inttypes.h>
#include <stdlib.h>

#define RANGE_EPSILON 1e-6

enum {
    RANDOM_PROBES = 32
};

static const Option options[] = {
    BASE_OPTION("keep each layer within this checkpoint's output range"),
    {.name = "probe",
     .type = OPTION_MODEL,
     .flags = OPTION_STORED,
     .value_name = "FILE",
     .help = "recorded inputs by module, in place of random ones"},
    {.name = "strength",
     .type = OPTION_NUMBER,
     .flags = OPTION_STORED,
     .value_name = "X",
     .fallback = "1",
     .help = "at which the range is measured"},
    {.name = "target",
     .type = OPTION_NUMBER,
     .flags = OPTION_STORED,
     .value_name = "X",
     .fallback = "1",
     .help = "divides every factor",
     .check = option_check_positive},
    {.name = "max-norm",
     .type = OPTION_NUMBER,
     .flags = OPTION_STORED,
     .value_name = "X",
     .help = "instead, scale down modules whose norm is above it",
     .check = option_check_positive},
    {0},
};

typedef struct {
    LateScaling late;
    const TensorFile *probes; /* NULL without --probe */
    double strength, target, max_norm;
    uint64_t seed;
} Normalizer;

static double factor_by_norm(const LateScaling *late, Algebra *algebra, const LateModule *own)
{
    Measure measure;
    if (measure_module(algebra, late->lora, own->module, false, &measure) && measure.outcome != MEASURED)
        algebra_fail(algebra, outcome_remark(measure.outcome));
    free(measure.spectrum);
    double most = ((const Normalizer *)late)->max_norm;
    return measure.norm > most ? most / measure.norm : 1;
}

/* With y = xW' and z = strength x Δ'. */
typedef struct {
    Matrix probes;

    double strength, range, excess; /* the most of |y|, and of |y + z| - |y| */
} Range;

static void probe_tile(void *context, Algebra *algebra, const Tile *tile, Matrix change)
{
    Range *range = context;
    Matrix probes = matrix_transposed(range->probes);
    const float *y =
        matrix_fetch(algebra, matrix_multiply(algebra, matrix_as(algebra, DTYPE_F32, tile->base), probes));
    const float *z = matrix_fetch(algebra, matrix_multiply(algebra, change, probes));
    for (size_t i = 0; y && z && i < change.rows * probes.columns; i++) {
        double before = fabsf(y[i]), excess = fabs(y[i] + range->strength * z[i]) - before;
        range->range = GREATER(before, range->range);
        range->excess = excess > range->excess || isnan(excess) ? excess : range->excess;
    }
}

static const Tensor *find_probe(const Normalizer *normalizer, const LoraModule *module)
{
    return normalizer->probes ? tensor_file_find(normalizer->probes, module->name) : NULL;
}

static double factor_by_range(const LateScaling *late, Algebra *algebra, const LateModule *own)
{
    const Normalizer *normalizer = (const Normalizer *)late;
    const Tensor *recorded = find_probe(normalizer, own->module);
    size_t columns = own->layer.columns;
    Range range = {
        matrix_new(algebra, DTYPE_F32, recorded ? recorded->elements / columns : RANDOM_PROBES, columns),
        normalizer->strength, 0, -INFINITY};
    if (recorded) {
        factors_read_into(algebra, range.probes, normalizer->probes, recorded, 0, 1);
    } else {
        float *values = matrix_blank(algebra, range.probes);
        uint64_t key = random_key(normalizer->seed, own->module->name);
        for (size_t i = 0; values && i < RANDOM_PROBES * columns; i++)
            values[i] = (float)random_normal(key, i);
        matrix_send(algebra, range.probes);
    }
    layer_walk_changes(algebra, &own->layer, &own->base, DTYPE_F32, probe_tile, &range);
    return range.range / (range.range + range.excess + RANGE_EPSILON) / normalizer->target;
}

static bool conclude(Analysis *analysis, const Workplace *place, cJSON *findings, Error *error)
{
    (void)place;
    const LateScaling *late = (LateScaling *)analysis;
    cJSON *modules = cJSON_CreateArray();
    bool ok = json_put(findings, "modules", modules);
    size_t scaled = 0;
    double least = INFINITY, most = 0;
    for (const LateModule *own = late->modules; ok && own < late->modules + late->count; own++) {
        cJSON *module = cJSON_CreateObject();
        ok = json_push(modules, module) && json_put(module, "name", cJSON_CreateString(own->module->name)) &&
             json_put(module, "factor", json_exact_number(own->factor));
        if (own->factor != 1)
            lines_add(&analysis->notes, "%-8s %-7.4g %s", scaled++ ? "" : "factors", own->factor,
                      own->module->name);
        least = fmin(least, own->factor);
        most = fmax(most, own->factor);
    }
    lines_add(&analysis->notes, "%-8s %zu of %zu modules, by %.4g to %.4g", "scaled", scaled,
              late->lora->count, least, most);
    return ok || fail_memory(error);
}

static bool check_probes(const Normalizer *normalizer, Plan *plan, Error *error)
{
    const LateScaling *late = &normalizer->late;
    size_t missing = 0;
    for (const LateModule *own = late->modules; normalizer->probes && own < late->modules + late->count;
         own++) {
        const Tensor *probe = find_probe(normalizer, own->module);
        missing += !probe;
        if (probe &&
            (!probe->elements || !probe->rank || probe->shape[probe->rank - 1] != own->layer.columns ||
             !dtype_is_computed(probe->dtype)))
            return fail(error, "--probe: %.200s is %s %s, but the module takes rows of %" PRIu64 " floats",
                        probe->name, dtype_name(probe->dtype), tensor_shape_label(probe).text,
                        own->layer.columns);
    }
    if (missing == late->count)
        return fail(error, "--probe: no match: %s has no tensor named like a module, such as %.200s",
                    normalizer->probes->path, late->modules->module->name);
    if (missing)
        lines_add(&plan->warnings, "--probe: %zu module%s no recorded inputs, and random ones stand in",
                  missing, missing == 1 ? " has" : "s have");
    return true;
}

static bool add_modules(Normalizer *normalizer, Rescaler *rescaler, Error *error)
{
    LateScaling *late = &normalizer->late;
    for (size_t i = 0; i < late->lora->count; i++) {
        const LoraModule *module = &late->lora->modules[i];
        Scaling *scaling = &rescaler->scalings[i];
        bool by_range = late->matching.model != NULL;
        bool stays = (lora_is_understood(module) && !lora_term_count(module)) ||
                     (by_range && !late->matching.targets[i].entry);
        if (!by_range && lora_needs_base(module))
            return fail(error,
                        "%s: module %.200s is %s, whose norm depends on the model that it is for; --base "
                        "in place of --max-norm normalizes it",
                        late->lora->file->path, module->name, lora_type_label(module));
        if (!(stays ? scaling_choose(module, 1, false, scaling, error)
                    : late_add(late, i, 1, scaling, error)))
            return fail_within(error, "%s: module %.200s", late->lora->file->path, module->name);
    }
    return late->count || fail(error, "%s changes no weight that could be measured", late->lora->file->path);
}

static bool plan_normalize(const Settings *settings, Plan *plan, Error *error)
{
    bool by_range = settings_given(settings, "base");
    if (by_range == settings_given(settings, "max-norm"))
        return fail_usage(error, "lora normalize needs either --base MODEL or --max-norm X%s",
                          by_range ? ", not both" : "");
    if (!by_range && (settings_given(settings, "probe") || settings_number(settings, "strength") != 1 ||
                      settings_number(settings, "target") != 1))
        return fail_usage(error, "--probe, --strength and --target go with --base, not with --max-norm");
    Normalizer *normalizer = arena_alloc(&plan->stream.arena, 1, sizeof *normalizer);
    if (!normalizer)
        return fail_memory(error);
    *normalizer =
        (Normalizer){{.analysis.conclude = conclude, .measure = by_range ? factor_by_range : factor_by_norm},
                     .strength = settings_number(settings, "strength"),
                     .target = settings_number(settings, "target"),
                     .max_norm = settings_number(settings, "max-norm"),
                     .seed = (uint64_t)settings_integer(settings, "seed")};
    Rescaler rescaler;
    if (!rescaler_open(&rescaler, settings, plan, error) || !late_open(&normalizer->late, &rescaler, error))
        return false;
    if (settings_given(settings, "probe")) {
        const Model *probes = plan_open_input(plan, settings_text(settings, "probe"), "probe", error);
        if (!probes)
            return false;
        normalizer->probes = &probes->file;
    }
    late_request(&normalizer->late, plan);
    return add_modules(normalizer, &rescaler, error) && check_probes(normalizer, plan, error) &&
           rescaler_write(&rescaler, error);
}

const Operation normalize_operation = {
    .name = "lora normalize",
    .summary = "scale each module to its base's output range, or to a maximum norm",
    .operands = "IN",
    .min_operands = 1,
    .max_operands = 1,
    .tables =
        (const Option *const[]){output_options, options, sweep_options, device_options, common_options, NULL},
    .plan = plan_normalize,
};
