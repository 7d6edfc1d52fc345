#include "ops/lora/rescaler.h"

#include "base/json.h"
#include "compute/element.h"
#include "format/hashes.h"
#include "format/metadata.h"
#include "ops/input.h"
#include "ops/operation.h"
#include "stream/linear.h"

/* Above F16's rounding and below BF16's. */
#define NOTABLE_ROUNDING 1e-3
/* Trained factors are around 1e-3, so a smaller one takes them below F16's normal numbers. */
#define SMALL_FACTOR 0.02
#define VANISHING_FACTOR 1e-7

static bool add_alpha(Rescaler *rescaler, size_t index, double alpha, Error *error)
{
    const LoraModule *module = &rescaler->lora->modules[index];
    const Tensor *old = module->tensors[ROLE_ALPHA];
    Stream *stream = &rescaler->plan->stream;
    Dtype dtype = output_dtype_of_setting(
        rescaler->settings,
        old && dtype_is_computed(old->dtype) && !DTYPE_IS_FP8(old->dtype) ? old->dtype : DTYPE_F32);
    View value = {arena_alloc(&stream->arena, 1, sizeof(double)), dtype};
    if (!value.data)
        return fail_memory(error);
    /* Where alpha is ignored, any value will do. */
    bool finite = store_double(value, 0, alpha) || (!module->rank && store_double(value, 0, 1));
    double stored = load_double(value, 0);
    if (!finite || stored == 0)
        return fail(error, "%s: module %.200s: its alpha, %g, %s %s%s", rescaler->lora->file->path,
                    module->name, alpha, finite ? "rounds to 0 in" : "overflows", dtype_name(dtype),
                    dtype == DTYPE_F16 ? "; --dtype bf16 or f32 would hold it" : "");
    if (module->rank && !module->tensors[ROLE_SCALE]) {
        rescaler->written[index].alpha = stored;
        rescaler->worst_rounding = fmax(rescaler->worst_rounding, fabs(stored / alpha - 1));
    }
    Route route;
    const char *name = old ? old->name : arena_printf(&stream->arena, "%s.alpha", module->name);
    return stream_add_tensor(stream, 0, name, old ? old : &(Tensor){0}, dtype, &route, error) &&
           stream_add_copy(stream, source_from_memory(value.data, dtype), 1, route, error);
}

static bool add_scaled(Rescaler *rescaler, const Tensor *tensor, double factor, const Source *late,
                       Error *error)
{
    Stream *stream = &rescaler->plan->stream;
    const TensorFile *file = rescaler->lora->file;
    Dtype dtype =
        (tensor->elements == 1 ? output_dtype_of_setting : output_dtype)(rescaler->settings, tensor->dtype);
    /* A magnitude's rounding is as large as the weight's, not as the change's. */
    if (late && !late->tensor && dtype != DTYPE_F64)
        dtype = DTYPE_F32;
    Source source = late ? *late : source_from_file(file, tensor, (Window){0});
    Route route;
    if (!stream_add_tensor(stream, 0, tensor->name, tensor, dtype, &route, error))
        return false;
    rescaler->rounds_to_fp8 |= late && DTYPE_IS_FP8(dtype);
    if (factor == 1 || late)
        return stream_add_copy(stream, source, stream_length(tensor), route, error);
    if (factor == 0)
        return stream_add_copy(stream, source_of_zeros(stream_unit(dtype)), stream_length(tensor), route,
                               error);
    if (!dtype_is_computed(dtype))
        return fail(error, "%s: %.200s is %s, which cannot be multiplied%s", file->path, tensor->name,
                    dtype_name(dtype),
                    rescaler->by_alpha ? "" : "; --scale-target alpha leaves the factors alone");
    rescaler->rounds_to_fp8 |= DTYPE_IS_FP8(dtype);
    rescaler->loses_precision |= dtype == DTYPE_F16 && fabs(factor) < SMALL_FACTOR;
    if (!(route.stages[route.stage_count++] = stage_blend(&stream->arena, &(Blend){.weight = {factor}})))
        return fail_memory(error);
    Flow flow = {.count = tensor->elements,
                 .sources = {source},
                 .source_count = 1,
                 .routes = &route,
                 .route_count = 1};
    return stream_add_flow(stream, &flow, error);
}

static bool add_altered(Rescaler *rescaler, const Tensor *tensor, Part part, Error *error)
{
    Stream *stream = &rescaler->plan->stream;
    Route route;
    Flow flow = {.count = tensor->elements,
                 .sources = {source_from_file(rescaler->lora->file, tensor, (Window){0})},
                 .source_count = 1,
                 .routes = &route,
                 .route_count = 1};
    if (!stream_add_tensor(stream, 0, tensor->name, tensor, output_dtype(rescaler->settings, tensor->dtype),
                           &route, error) ||
        !rescaler->alter(rescaler, tensor, &flow, error))
        return false;
    rescaler->plan->fates[route.stage_count ? rescaler->altered : FATE_UNCHANGED][part]++;
    return route.stage_count ? stream_add_flow(stream, &flow, error)
                             : stream_add_copy(stream, flow.sources[0], flow.count, route, error);
}

static bool add_tensor(Rescaler *rescaler, const Tensor *tensor, LoraMember member, Error *error)
{
    size_t(*fates)[PART_COUNT] = rescaler->plan->fates;
    const LoraModule *module = member.module;
    if (!module) {
        fates[FATE_UNCHANGED][PART_OTHER]++;
        return add_scaled(rescaler, tensor, 1, NULL, error);
    }
    size_t index = (size_t)(module - rescaler->lora->modules);
    const Scaling *scaling = &rescaler->scalings[index];
    double factor = scaling->factors[member.role];
    const Source *late =
        scaling->sources && scaling->sources[member.role].read ? &scaling->sources[member.role] : NULL;
    if (rescaler->alter && !scaling->left_out && factor == 1 && role_is_trained(member.role) &&
        dtype_is_computed(tensor->dtype))
        return add_altered(rescaler, tensor, module->part, error);
    bool new_alpha = member.role == ROLE_ALPHA && !isnan(scaling->alpha) && scaling->alpha != module->alpha;
    fates[scaling->left_out                  ? FATE_LEFT_OUT
          : new_alpha || late || factor != 1 ? FATE_SCALED
                                             : FATE_UNCHANGED][module->part]++;
    if (scaling->left_out)
        return true;
    /* A cast can round an alpha too. */
    if (new_alpha || (member.role == ROLE_ALPHA &&
                      output_dtype_of_setting(rescaler->settings, tensor->dtype) != tensor->dtype &&
                      tensor->elements == 1))
        return add_alpha(rescaler, index, new_alpha ? scaling->alpha : module->alpha, error);
    return add_scaled(rescaler, tensor, factor, late, error);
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
        rescaler->plan->fates[FATE_ADDED][lora->modules[i].part]++;
        if (!add_alpha(rescaler, i, rescaler->scalings[i].alpha, error))
            return false;
    }
    return true;
}

static void warn(const Rescaler *rescaler)
{
    Lines *warnings = &rescaler->plan->warnings;
    if (rescaler->worst_rounding > NOTABLE_ROUNDING)
        lines_add(warnings, "rounding alpha changes the strength by up to %.2g%%; --dtype f32 would not",
                  100 * rescaler->worst_rounding);
    if (rescaler->loses_precision)
        lines_add(warnings, "so small a factor loses digits in F16; --dtype bf16 or f32 keeps them");
    if (rescaler->rounds_to_fp8)
        lines_add(warnings, "FP8 rounds each scaled value by several percent, and small ones to 0; --dtype "
                            "f16 or --scale-target alpha does not");
    bool peft = false;
    for (size_t i = 0; i < rescaler->lora->count; i++)
        peft |= rescaler->lora->modules[i].spelling == SPELLING_PEFT &&
                !rescaler->lora->modules[i].tensors[ROLE_ALPHA];
    if (peft && plan_count(rescaler->plan, FATE_ADDED))
        lines_add(warnings, "alpha tensors are added, which ComfyUI reads, but PEFT ignores and diffusers "
                            "may refuse; --scale-target up_down works with every loader");
    if (rescaler->by_alpha && rescaler->lora->peft_settings)
        lines_add(
            warnings,
            "its alpha is in PEFT's settings, which not every loader reads, so a factor is scaled instead");
}

bool rescaler_open(Rescaler *rescaler, const Settings *settings, Plan *plan, Error *error)
{
    const Lora *lora = input_open_lora(plan, settings->operands.items[0], NULL, error);
    if (!lora || !lora_check(lora, error))
        return false;
    plan->blocks = lora->blocks;
    plan->refuses_overflow = true;
    *rescaler = (Rescaler){.settings = settings,
                           .plan = plan,
                           .lora = lora,
                           .scalings = arena_alloc(&plan->stream.arena, lora->count, sizeof(Scaling)),
                           .written = arena_alloc(&plan->stream.arena, lora->count, sizeof(WrittenModule))};
    return ((rescaler->scalings && rescaler->written) || fail_memory(error)) &&
           stream_add_sink(&plan->stream, settings_text(settings, "output"),
                           settings_given(settings, "replace-meta") ? cJSON_CreateObject()
                                                                    : metadata_inherit(lora->file->metadata),
                           error);
}

bool rescaler_write(Rescaler *rescaler, Error *error)
{
    const Lora *lora = rescaler->lora;
    Plan *plan = rescaler->plan;
    for (size_t i = 0; i < lora->count; i++) {
        const LoraModule *module = &lora->modules[i];
        if (!rescaler->scalings[i].left_out)
            rescaler->written[i] =
                (WrittenModule){module->rank, module->scale * (double)module->rank, module->kernel};
    }
    if (!add_tensors(rescaler, error))
        return false;
    if (rescaler->loses_precision && rescaler->strongest < VANISHING_FACTOR)
        return fail(error,
                    "%s: a factor of %g leaves next to nothing in F16; --dtype bf16 or f32 would hold it",
                    lora->file->path, rescaler->strongest);
    if (!lora_copy_peft_config(plan, lora, error))
        return false;
    warn(rescaler);
    bool modelspec_hash = !settings_given(rescaler->settings, "replace-meta") &&
                          json_get(lora->file->metadata, MODELSPEC_HASH_KEY);
    return (lora_keep_essentials(plan->stream.sinks, lora) &&
            lora_describe_output(plan->stream.sinks, rescaler->written, lora->count, modelspec_hash)) ||
           fail_memory(error);
}
