/* Turns each module's scaling into output tensors, for `lora rescale`, `normalize`, `prune` and `sample`. */
#include "ops/lora_scale/rescaler.h"

#include "base/json.h"
#include "compute/element.h"
#include "format/hashes.h"
#include "format/metadata.h"
#include "graph/linear.h"
#include "ops/bake/family_choice.h"
#include "ops/lora_scale/underflow.h"
#include "ops/operation.h"

/* Above F16's rounding and below BF16's. */
#define NOTABLE_ROUNDING 1e-3

static bool add_alpha(Rescaler *rescaler, size_t index, double alpha, Error *error)
{
    const LoraModule *module = &rescaler->lora->modules[index];
    const Tensor *old = module->tensors[ROLE_ALPHA];
    Step *step = rescaler->step;
    Dtype dtype = output_dtype_of_setting(
        &step->settings, step->rounds && old && dtype_is_computable(old->dtype) && !DTYPE_IS_FP8(old->dtype)
                             ? old->dtype
                             : DTYPE_F32);
    View value = {arena_alloc(step->arena, 1, sizeof(double)), dtype};

    /* Where alpha is ignored, any value will do. */
    bool finite = store_double(value, 0, alpha) || (!module->rank && store_double(value, 0, 1));
    if (module->rank && dtype_size(dtype) < sizeof(float) &&
        !(finite && fabs(load_double(value, 0) / alpha - 1) <= NOTABLE_ROUNDING)) {
        value.dtype = dtype = DTYPE_F32;
        finite = store_double(value, 0, alpha);
    }
    double stored = load_double(value, 0);
    if (!finite || stored == 0)
        return fail(error, "%s: module %.200s: its alpha, %g, %s %s", rescaler->lora->file->path,
                    module->name, alpha, finite ? "rounds to 0 in" : "overflows", dtype_name(dtype));
    if (module->rank && !module->tensors[ROLE_SCALE])
        rescaler->written[index].alpha = stored;
    rescaler->changes_alpha |= alpha != module->alpha;
    const char *name = old ? old->name : arena_printf(step->arena, "%s.alpha", module->name);
    return model_node_add(*step->results, name, old ? old : &(Tensor){0}, dtype,
                          node_of_memory(step->graph, value.data, dtype, 1), error);
}

/* FP8 is only for what Δ is made of. Its rounding of a magnitude would be larger than the change. */
static Dtype dtype_of(const Rescaler *rescaler, const Tensor *tensor)
{
    LoraMember member = rescaler->lora->members[tensor - rescaler->lora->file->tensors];
    bool weight = member.module && member.role <= ROLE_UP_BIAS && tensor->elements != 1;
    return (weight ? output_dtype : output_dtype_of_setting)(&rescaler->step->settings, tensor->dtype);
}

static bool add_value(Rescaler *rescaler, const Tensor *tensor, Dtype dtype, const Node *value, Error *error)
{
    return model_node_add(*rescaler->step->results, tensor->name, tensor, dtype, value, error);
}

static bool add_scaled(Rescaler *rescaler, const Tensor *tensor, double factor, Error *error)
{
    Graph *graph = rescaler->step->graph;
    Dtype dtype = dtype_of(rescaler, tensor);
    if (factor == 0) {
        Dtype unit = dtype_is_computable(dtype) ? dtype : DTYPE_U8;
        return add_value(rescaler, tensor, dtype, node_of_memory(graph, NULL, unit, tensor->value->count),
                         error);
    }
    if (factor != 1 && !dtype_is_computable(dtype))
        return fail(error, "%s: %.200s is %s, which cannot be multiplied%s", rescaler->lora->file->path,
                    tensor->name, dtype_name(dtype),
                    rescaler->by_alpha ? "" : "; --scale-target alpha leaves the factors alone");
    rescaler->rounds_to_fp8 |= factor != 1 && DTYPE_IS_FP8(dtype);
    return add_value(rescaler, tensor, dtype, node_scaled(graph, tensor->value, factor), error);
}

static bool add_measured(Rescaler *rescaler, const Tensor *tensor, Role role, const Node *value, Error *error)
{
    Dtype dtype = dtype_of(rescaler, tensor);
    /* A magnitude's rounding is as large as the weight's, not as the change's. */
    if (role == ROLE_MAGNITUDE && dtype != DTYPE_F64)
        dtype = DTYPE_F32;
    rescaler->rounds_to_fp8 |= DTYPE_IS_FP8(dtype);
    return add_value(rescaler, tensor, dtype, value, error);
}

static bool add_tensor(Rescaler *rescaler, const Tensor *tensor, LoraMember member, Error *error)
{
    size_t(*actions)[PART_COUNT] = rescaler->step->actions;
    const LoraModule *module = member.module;
    if (!module) {
        actions[ACTION_UNCHANGED][PART_OTHER]++;
        return add_scaled(rescaler, tensor, 1, error);
    }
    size_t index = (size_t)(module - rescaler->lora->modules);
    const Scaling *scaling = &rescaler->scalings[index];
    double factor = scaling->factors[member.role];
    const Node *measured = scaling->values ? scaling->values[member.role] : NULL;
    const Node *replacement =
        rescaler->replacements ? rescaler->replacements[tensor - rescaler->lora->file->tensors] : NULL;
    if (replacement) {
        actions[rescaler->replaced][module->part]++;
        return add_value(rescaler, tensor, dtype_of(rescaler, tensor), replacement, error);
    }
    bool new_alpha = member.role == ROLE_ALPHA && !isnan(scaling->alpha) && scaling->alpha != module->alpha;
    actions[scaling->left_out                      ? ACTION_LEFT_OUT
            : new_alpha || measured || factor != 1 ? ACTION_SCALED
                                                   : ACTION_UNCHANGED][module->part]++;
    if (scaling->left_out)
        return true;
    /* A cast can round an alpha too. */
    if (new_alpha || (member.role == ROLE_ALPHA &&
                      output_dtype_of_setting(&rescaler->step->settings, tensor->dtype) != tensor->dtype &&
                      tensor->elements == 1))
        return add_alpha(rescaler, index, new_alpha ? scaling->alpha : module->alpha, error);
    return measured ? add_measured(rescaler, tensor, member.role, measured, error)
                    : add_scaled(rescaler, tensor, factor, error);
}

static bool add_tensors(Rescaler *rescaler, Error *error)
{
    const Lora *lora = rescaler->lora;
    for (size_t i = 0; i < lora->file->count; i++)
        if (!add_tensor(rescaler, &lora->file->tensors[i], lora->members[i], error))
            return false;
    for (size_t i = 0; i < lora->count; i++) {
        if (lora->modules[i].tensors[ROLE_ALPHA] || isnan(rescaler->scalings[i].alpha))
            continue;
        rescaler->step->actions[ACTION_ADDED][lora->modules[i].part]++;
        if (!add_alpha(rescaler, i, rescaler->scalings[i].alpha, error))
            return false;
    }
    return true;
}

static void warn(const Rescaler *rescaler)
{
    Lines *warnings = &rescaler->step->warnings;
    if (rescaler->rounds_to_fp8 && rescaler->step->rounds)
        lines_add(warnings, "FP8 rounds each scaled value by several percent; --dtype f16 does not");
    if (rescaler->by_alpha && step_count(rescaler->step, ACTION_SCALED) && !rescaler->changes_alpha)
        lines_add(warnings, "not every loader would read an alpha here, so a factor is scaled instead");
}

bool rescaler_open(Rescaler *rescaler, Step *step, Error *error)
{
    Stacked only = {.lora = family_choice_open(step, NULL, 0, error)};
    const Model *base = NULL;
    if (!only.lora || (step_input(step, "base", 0) && !(base = binding_base(step, error))) ||
        !family_choice_settle(&(Stack){&only, 1}, base, (OutputNames){0}, step, error))
        return false;
    const Lora *lora = only.lora;
    *rescaler = (Rescaler){.step = step,
                           .lora = lora,
                           .scalings = arena_alloc(step->arena, lora->count, sizeof(Scaling)),
                           .written = arena_alloc(step->arena, lora->count, sizeof(WrittenModule))};

    step_add_result(step, settings_given(&step->settings, "replace-meta")
                              ? cJSON_CreateObject()
                              : metadata_inherit(lora->file->metadata));
    return true;
}

double rescaler_admit(Rescaler *rescaler, const LoraModule *module, double factor)
{
    bool copied = factor == 1 && !module->problem;
    return factor != 0 && !copied && omissions_add_unusable(&rescaler->omissions, module) ? 0 : factor;
}

/* A tensor that is not understood can be copied, but would not follow the others' strength. */
static bool check_omissions(Rescaler *rescaler, Error *error)
{
    const Lora *lora = rescaler->lora;
    bool scaled = false, remains = false;
    for (size_t i = 0; i < lora->count; i++) {
        if (rescaler->scalings[i].scaled)
            omissions_add_unread(&rescaler->omissions, lora, &lora->modules[i]);
        scaled |= rescaler->scalings[i].scaled;
        remains |= !rescaler->scalings[i].left_out && !lora->modules[i].problem;
    }
    if (scaled)
        omissions_add_unread(&rescaler->omissions, lora, NULL);
    return omissions_refuse(&rescaler->omissions, lora->file, rescaler->replacements ? "used" : "scaled",
                            remains, rescaler->step, error);
}

bool rescaler_write(Rescaler *rescaler, Error *error)
{
    const Lora *lora = rescaler->lora;
    Step *step = rescaler->step;
    if (!check_omissions(rescaler, error))
        return false;
    for (size_t i = 0; i < lora->count; i++) {
        const LoraModule *module = &lora->modules[i];
        if (!rescaler->scalings[i].left_out)
            rescaler->written[i] =
                (WrittenModule){module->rank, module->scale * (double)module->rank, module->kernel};
    }
    if (!add_tensors(rescaler, error))
        return false;
    /* Where an analysis finds the factors, it makes this check. */
    if (!step->analysis && !underflow_check_soon(step, lora, rescaler->scalings, error))
        return false;
    warn(rescaler);
    bool modelspec_hash = !settings_given(&step->settings, "replace-meta") &&
                          json_get(lora->file->metadata, MODELSPEC_HASH_KEY);
    lora_keep_essentials(*step->results, lora);
    lora_describe_output(*step->results, rescaler->written, lora->count, modelspec_hash);
    return true;
}
