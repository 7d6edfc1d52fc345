/* Checks that a module's Δ can be formed, and places it among the rows of a tensor. No weights are computed
 * here. */
#include "ops/bake/module_delta.h"

#include "base/text.h"

#include <assert.h>
#include <inttypes.h>
#include <string.h>

const Tensor *module_delta_vector(const ModuleDelta *delta)
{
    return delta->module->tensors[delta->module->type == LORA_IA3 ? ROLE_WHOLE : ROLE_MAGNITUDE];
}

double module_delta_weight(const ModuleDelta *delta)
{
    return delta->factor * delta->module->scale * delta->module->scalar;
}

static const Tensor *bias_of(const LoraModule *module)
{
    return module->tensors[ROLE_BIAS] ? module->tensors[ROLE_BIAS] : module->tensors[ROLE_UP_BIAS];
}

bool module_delta_has_weight(const ModuleDelta *delta)
{
    return lora_term_count(delta->module) > 0;
}

bool module_delta_has_bias(const ModuleDelta *delta)
{
    return bias_of(delta->module) != NULL;
}

ModuleDelta module_delta_for_bias(const ModuleDelta *delta)
{
    assert(module_delta_has_bias(delta));
    ModuleDelta bias = *delta;
    bias.of_bias = true;
    bias.rows = bias_of(delta->module)->elements;
    bias.relative = bias.transposed = false;
    return bias;
}

/* PEFT's magnitude is always by output, though it shapes a convolution's as others do one by input. */
static bool find_axis(ModuleDelta *delta, Error *error)
{
    const LoraModule *module = delta->module;
    const Tensor *vector = module_delta_vector(delta);
    double on_input = 0;
    if (module->type == LORA_IA3) {
        bool ok = tensor_file_read_number(delta->file, module->tensors[ROLE_ON_INPUT], &on_input, error);
        delta->by_input = on_input != 0;
        return ok && (!module->tensors[ROLE_MAGNITUDE] || fail(error, "IA3 has no magnitude"));
    }
    delta->by_input = !strstr(vector->name + strlen(module->name), PEFT_MAGNITUDE) && vector->rank > 1 &&
                      vector->shape[0] != module->rows;
    return (vector->elements &&
            (delta->by_input ? module->columns % vector->elements == 0 : vector->elements == module->rows)) ||
           fail(error, "its magnitude, %s, fits neither its rows nor its inputs",
                tensor_shape_label(vector).text);
}

static bool check(ModuleDelta *delta, Error *error)
{
    const LoraModule *module = delta->module;
    if (module->problem)
        return fail(error, "%s", module->problem);
    if (!lora_is_understood(module))
        return fail(error, "its type, %s, is not understood", lora_type_label(module));
    for (Role role = 0; role < ROLE_OTHER; role++) {
        const Tensor *tensor = module->tensors[role];
        if (tensor && role_is_trained(role) && !dtype_is_computable(tensor->dtype))
            return fail(error, "it is %s, which cannot be computed on", dtype_name(tensor->dtype));
        if (tensor && (role == ROLE_BIAS || role == ROLE_UP_BIAS) && module->type != LORA_IA3 &&
            (!tensor->elements || tensor->elements != delta->rows))
            return fail(error, "its bias has %" PRIu64 " values for %" PRIu64 " rows", tensor->elements,
                        delta->rows);
    }
    return !delta->relative || find_axis(delta, error);
}

bool module_delta_init(ModuleDelta *delta, const Lora *lora, const LoraModule *module, double factor,
                       Error *error)
{
    *delta =
        (ModuleDelta){lora->file, module, factor, .relative = lora_needs_base(module),
                      .rows = module->rows || !bias_of(module) ? module->rows : bias_of(module)->elements};
    return check(delta, error) || fail_within(error, "%s: module %.200s", lora->file->path, module->name);
}

/* Flux's linear1 is query, key and value, then an MLP four times as wide. */
static uint64_t parts_of(const char *key)
{
    return ends_with(key, ".linear1.weight") ? 7 : 3;
}

static Span parts_in(FusedPart fused_part, const char *key)
{
    if (fused_part >= FUSED_QUERY && fused_part <= FUSED_VALUE)
        return (Span){fused_part - FUSED_QUERY, 1};
    return fused_part == FUSED_MLP ? (Span){3, 4}
                                   : (Span){0, fused_part == FUSED_QUERY_KEY_VALUE ? 3 : parts_of(key)};
}

Span fused_part_span(FusedPart fused_part, const char *key, uint64_t rows)
{
    Span parts = parts_in(fused_part, key);
    return (Span){rows * parts.first / parts_of(key), rows * parts.count / parts_of(key)};
}

uint64_t fused_part_whole_rows(FusedPart fused_part, const char *key, uint64_t own_rows)
{
    return own_rows * parts_of(key) / parts_in(fused_part, key).count;
}

static bool fits(const ModuleDelta *delta, uint64_t columns, const Tensor *weight)
{
    const LoraModule *module = delta->module;
    if (delta->relative) {
        uint64_t inputs = weight->rank > 1 ? weight->shape[1] : 1;
        if (module_delta_vector(delta)->elements != (delta->by_input ? inputs : delta->rows))
            return false;
    }
    if (module_delta_has_bias(delta) && !delta->transposed && bias_of(module)->elements != delta->rows)
        return false;
    return !module->rows || (delta->transposed ? module->columns == delta->rows && module->rows == columns
                                               : module->rows == delta->rows && module->columns == columns);
}

void module_delta_transpose(ModuleDelta *delta, uint64_t rows)
{
    delta->rows = rows;
    delta->transposed = !delta->transposed;
    delta->by_input = delta->relative && !delta->by_input;
}

bool module_delta_place(ModuleDelta *delta, FusedPart fused_part, const char *key, const Tensor *weight,
                        Error *error)
{
    uint64_t rows = weight->rank ? weight->shape[0] : 1, own_rows = delta->rows;
    Span span = fused_part_span(fused_part, key, rows);
    delta->shift = (int64_t)span.first;
    delta->rows = span.count;
    delta->swapped = fused_part == FUSED_SWAPPED;
    if (fused_part == FUSED_TRANSPOSED)
        module_delta_transpose(delta, span.count);
    return (weight->elements && fits(delta, weight->elements / rows, weight)) ||
           fail(error, "%s module %.200s is %" PRIu64 "x%" PRIu64 ", but %.200s is %s",
                lora_type_label(delta->module), delta->module->name,
                own_rows ? own_rows : module_delta_vector(delta)->elements, MAX(delta->module->columns, 1),
                key, tensor_shape_label(weight).text);
}

TensorDelta tensor_delta_like(const Tensor *tensor)
{
    uint64_t rows = tensor->rank ? tensor->shape[0] : 1;
    return (TensorDelta){.rows = rows, .columns = rows ? tensor->elements / rows : 0};
}

void tensor_delta_add(TensorDelta *tensor_delta, const ModuleDelta *delta, Arena *arena)
{
    ModuleDelta *copy = arena_copy(arena, delta, sizeof *delta);
    copy->next = NULL;
    *(tensor_delta->last ? &tensor_delta->last->next : &tensor_delta->first) = copy;
    tensor_delta->last = copy;
}

bool tensor_delta_is_relative(const TensorDelta *tensor_delta)
{
    const ModuleDelta *delta = tensor_delta->first;
    while (delta && !delta->relative)
        delta = delta->next;
    return delta != NULL;
}

int module_delta_runs(const ModuleDelta *delta, Span rows, Run runs[2])
{
    int count = 0;
    int64_t height = (int64_t)(delta->swapped ? delta->rows / 2 : delta->rows);
    for (int half = 0; half <= delta->swapped; half++) {
        int64_t start = delta->shift + half * height;
        int64_t first = MAX(start, (int64_t)rows.first),
                end = MIN(start + height, (int64_t)(rows.first + rows.count));
        if (first < end)
            runs[count++] = (Run){(uint64_t)first, (uint64_t)(end - first),
                                  (uint64_t)((delta->swapped - half) * height + first - start)};
    }
    return count;
}
