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
    bias.columns = 0;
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

Span row_share_span(RowShare share, uint64_t rows)
{
    return (Span){rows * share.first / share.total, rows * share.count / share.total};
}

static bool fits(const ModuleDelta *delta, uint64_t columns, const Tensor *weight)
{
    const LoraModule *module = delta->module;
    if (delta->relative) {
        uint64_t inputs = weight->rank > 1 ? weight->shape[1] : 1;
        inputs = delta->columns ? delta->columns / (weight->elements / weight->shape[0] / inputs) : inputs;
        if (module_delta_vector(delta)->elements != (delta->by_input ? inputs : delta->rows))
            return false;
    }
    if (module_delta_has_bias(delta) && !delta->transposed && bias_of(module)->elements != delta->rows)
        return false;
    if (delta->swapped && delta->rows % 2)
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

/* The module's columns, if they are whole inputs of the weight, but not all of them. Else 0. */
static uint64_t leading_columns(const LoraModule *module, const Tensor *weight)
{
    uint64_t columns = tensor_delta_like(weight).columns;
    return weight->rank > 1 && module->columns < columns &&
                   module->columns % (columns / weight->shape[1]) == 0
               ? module->columns
               : 0;
}

bool module_delta_place(ModuleDelta *delta, const ModuleLayer *layer, const Tensor *weight, bool first_layer,
                        Error *error)
{
    const LoraModule *module = delta->module;
    TensorDelta all = tensor_delta_like(weight);
    RowShare own = layer->arrangement.of_other;
    Span span = row_share_span(layer->arrangement.of_native, all.rows);
    uint64_t own_rows = delta->rows;
    delta->rows = span.count * own.total / own.count;
    delta->shift = (int64_t)span.first - (int64_t)row_share_span(own, delta->rows).first;
    delta->columns = first_layer ? leading_columns(module, weight) : 0;
    delta->swapped = arrangement_swaps(layer->arrangement, all.rows, all.columns);
    delta->head_rows = layer->head_rows;
    if (layer->arrangement.transform == TRANSFORM_TRANSPOSED)
        module_delta_transpose(delta, span.count);
    if (!weight->elements || !fits(delta, delta->columns ? delta->columns : all.columns, weight))
        return fail(
            error, "%s module %.200s is %" PRIu64 "x%" PRIu64 ", but %.200s is %s%s", lora_type_label(module),
            module->name, own_rows ? own_rows : module_delta_vector(delta)->elements, MAX(module->columns, 1),
            layer->key ? layer->key : "its layer", tensor_shape_label(weight).text,
            first_layer && module->columns > all.columns ? "; the LoRA is for a variant with more inputs"
                                                         : "");
    return !delta->head_rows || delta->rows % (3 * (uint64_t)delta->head_rows) == 0 ||
           fail(error,
                "module %.200s has its rows by head, but they do not divide into heads of %u; --base names a "
                "model that tells the size",
                module->name, delta->head_rows);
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

bool module_delta_next_run(const ModuleDelta *delta, Span rows, Run *run)
{
    int64_t first = MAX(delta->shift, (int64_t)MAX(rows.first, run->first + run->count)),
            end = MIN(delta->shift + (int64_t)delta->rows, (int64_t)(rows.first + rows.count));
    if (first >= end)
        return false;
    uint64_t place = (uint64_t)(first - delta->shift), from = place, length = delta->rows;
    if (delta->swapped) {
        length = delta->rows / 2;
        from = (place + length) % delta->rows;
    } else if (delta->head_rows) {
        uint64_t third = delta->rows / 3;
        length = delta->head_rows;
        from = (place % third / length * 3 + place / third) * length + place % length;
    }
    *run = (Run){(uint64_t)first, MIN((uint64_t)(end - first), length - place % length), from};
    return true;
}
