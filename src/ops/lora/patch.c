#include "ops/lora/patch.h"

#include "base/text.h"

#include <inttypes.h>
#include <string.h>

const Tensor *patch_vector(const Patch *patch)
{
    return patch->module->tensors[patch->module->type == LORA_IA3 ? ROLE_WHOLE : ROLE_MAGNITUDE];
}

double patch_weight(const Patch *patch)
{
    return patch->factor * patch->module->scale * patch->module->scalar;
}

static const Tensor *bias_of(const LoraModule *module)
{
    return module->tensors[ROLE_BIAS] ? module->tensors[ROLE_BIAS] : module->tensors[ROLE_UP_BIAS];
}

bool patch_has_weight(const Patch *patch)
{
    return lora_term_count(patch->module) > 0;
}

bool patch_has_bias(const Patch *patch)
{
    return bias_of(patch->module) != NULL;
}

Patch patch_for_bias(const Patch *patch)
{
    Patch bias = *patch;
    bias.of_bias = true;
    bias.rows = bias_of(patch->module)->elements;
    bias.relative = bias.transposed = false;
    return bias;
}

/* PEFT's magnitude is always by output, though it shapes a convolution's as others do one by input. */
static bool find_axis(Patch *patch, Error *error)
{
    const LoraModule *module = patch->module;
    const Tensor *vector = patch_vector(patch);
    double on_input = 0;
    if (module->type == LORA_IA3) {
        bool ok = tensor_file_read_number(patch->file, module->tensors[ROLE_ON_INPUT], &on_input, error);
        patch->by_input = on_input != 0;
        return ok && (!module->tensors[ROLE_MAGNITUDE] || fail(error, "IA3 has no magnitude"));
    }
    patch->by_input = !strstr(vector->name + strlen(module->name), PEFT_MAGNITUDE) && vector->rank > 1 &&
                      vector->shape[0] != module->rows;
    return (vector->elements &&
            (patch->by_input ? module->columns % vector->elements == 0 : vector->elements == module->rows)) ||
           fail(error, "its magnitude, %s, fits neither its rows nor its inputs",
                tensor_shape_label(vector).text);
}

static bool check(Patch *patch, Error *error)
{
    const LoraModule *module = patch->module;
    if (module->problem)
        return fail(error, "%s", module->problem);
    if (!lora_is_understood(module))
        return fail(error, "its type, %s, is not understood", lora_type_label(module));
    for (Role role = 0; role < ROLE_OTHER; role++) {
        const Tensor *tensor = module->tensors[role];
        if (tensor && role_is_trained(role) && !dtype_is_computed(tensor->dtype))
            return fail(error, "it is %s, which cannot be computed on", dtype_name(tensor->dtype));
        if (tensor && (role == ROLE_BIAS || role == ROLE_UP_BIAS) && module->type != LORA_IA3 &&
            (!tensor->elements || tensor->elements != patch->rows))
            return fail(error, "its bias has %" PRIu64 " values for %" PRIu64 " rows", tensor->elements,
                        patch->rows);
    }
    return !patch->relative || find_axis(patch, error);
}

bool patch_init(Patch *patch, const Lora *lora, const LoraModule *module, double factor, Error *error)
{
    *patch = (Patch){lora->file, module, factor, .relative = lora_needs_base(module),
                     .rows = module->rows || !bias_of(module) ? module->rows : bias_of(module)->elements};
    return check(patch, error) || fail_within(error, "%s: module %.200s", lora->file->path, module->name);
}

/* Flux's linear1 is query, key and value, then an MLP four times as wide. */
static uint64_t parts_of(const char *key)
{
    return ends_with(key, ".linear1.weight") ? 7 : 3;
}

static Span parts_in(Portion portion, const char *key)
{
    if (portion >= PORTION_QUERY && portion <= PORTION_VALUE)
        return (Span){portion - PORTION_QUERY, 1};
    return portion == PORTION_MLP ? (Span){3, 4}
                                  : (Span){0, portion == PORTION_QUERY_KEY_VALUE ? 3 : parts_of(key)};
}

Span portion_span(Portion portion, const char *key, uint64_t rows)
{
    Span parts = parts_in(portion, key);
    return (Span){rows * parts.first / parts_of(key), rows * parts.count / parts_of(key)};
}

uint64_t portion_whole_rows(Portion portion, const char *key, uint64_t own_rows)
{
    return own_rows * parts_of(key) / parts_in(portion, key).count;
}

static bool fits(const Patch *patch, uint64_t columns, const Tensor *weight)
{
    const LoraModule *module = patch->module;
    if (patch->relative) {
        uint64_t inputs = weight->rank > 1 ? weight->shape[1] : 1;
        if (patch->transposed || patch_vector(patch)->elements != (patch->by_input ? inputs : patch->rows))
            return false;
    }
    if (patch_has_bias(patch) && !patch->transposed && bias_of(module)->elements != patch->rows)
        return false;
    return !module->rows || (patch->transposed ? module->columns == patch->rows && module->rows == columns
                                               : module->rows == patch->rows && module->columns == columns);
}

bool patch_place(Patch *patch, Portion portion, const char *key, const Tensor *weight, Error *error)
{
    uint64_t rows = weight->rank ? weight->shape[0] : 1, own_rows = patch->rows;
    Span span = portion_span(portion, key, rows);
    patch->shift = (int64_t)span.first;
    patch->rows = span.count;
    patch->swapped = portion == PORTION_SWAPPED;
    patch->transposed = portion == PORTION_TRANSPOSED;
    return (weight->elements && fits(patch, weight->elements / rows, weight)) ||
           fail(error, "%s module %.200s is %" PRIu64 "x%" PRIu64 ", but %.200s is %s",
                lora_type_label(patch->module), patch->module->name,
                own_rows ? own_rows : patch_vector(patch)->elements, GREATER(patch->module->columns, 1), key,
                tensor_shape_label(weight).text);
}

bool layer_add(Layer *layer, const Patch *patch, Arena *arena)
{
    Patch *copy = arena_copy(arena, patch, sizeof *patch);
    if (copy) {
        copy->next = NULL;
        *(layer->last ? &layer->last->next : &layer->first) = copy;
        layer->last = copy;
    }
    return copy != NULL;
}

bool layer_is_relative(const Layer *layer)
{
    const Patch *patch = layer->first;
    while (patch && !patch->relative)
        patch = patch->next;
    return patch != NULL;
}

int patch_runs(const Patch *patch, Span rows, Run runs[2])
{
    int count = 0;
    int64_t height = (int64_t)(patch->swapped ? patch->rows / 2 : patch->rows);
    for (int half = 0; half <= patch->swapped; half++) {
        int64_t start = patch->shift + half * height;
        int64_t first = GREATER(start, (int64_t)rows.first),
                end = LESSER(start + height, (int64_t)(rows.first + rows.count));
        if (first < end)
            runs[count++] = (Run){(uint64_t)first, (uint64_t)(end - first),
                                  (uint64_t)((patch->swapped - half) * height + first - start)};
    }
    return count;
}
