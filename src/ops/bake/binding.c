/* Finds each module's tensor in a checkpoint: by the family's name tables, or else by its path. */
#include "ops/bake/binding.h"

#include "graph/leaves.h"
#include "lora/keys.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

/* For layers that no family's tables have: paths with underscores for their dots. */
typedef struct {
    const char *path;
    const ModelTensor *entry;
} FlatName;

static int compare_paths(const void *a, const void *b)
{
    return strcmp(((const FlatName *)a)->path, ((const FlatName *)b)->path);
}

static const char *without_prefix(const char *key)
{
    const char *inner = after_prefix(key, DENOISER_PREFIX);
    return inner ? inner : key;
}

static FlatName *flatten_names(const Model *model, Arena *arena)
{
    FlatName *names = arena_alloc(arena, model->count, sizeof *names);
    for (const ModelTensor *entry = model->entries; entry < model->entries + model->count; entry++) {
        FlatName *name = &names[entry - model->entries];
        *name = (FlatName){lora_flatten(arena_printf(arena, "%s", without_prefix(entry->key))), entry};
    }
    qsort(names, model->count, sizeof *names, compare_paths);
    return names;
}

/* A tensor that is the module's own target has its rows as the family says. */
static ModuleTarget target_by_path(const LoraModule *module, const ModelTensor *entry)
{
    bool own = module->target && !module->layer.next &&
               strcmp(without_prefix(module->target), without_prefix(entry->key)) == 0;
    ModuleTarget target = {entry, own ? module->layer : (ModuleLayer){.arrangement = SAME_ARRANGEMENT}, NULL};
    target.layer.key = entry->key;
    return target;
}

/* A path is usually a layer's, but may be any tensor's. */
static void find_path(LoraBinding *binding, size_t index, const char *path, const FlatName *names,
                      Arena *arena)
{
    const char *const *ending = lora_whole_ends_with(&binding->lora->modules[index], SCALE_DIFF)
                                    ? LIST(".scale", ".weight")
                                    : LIST(".weight", ".scale", "");
    for (ModuleTarget *target = &binding->targets[index]; *ending && !target->entry; ending++) {
        FlatName wanted = {lora_flatten(arena_printf(arena, "%s%s", path, *ending)), NULL};

        const FlatName *found = bsearch(&wanted, names, binding->model->count, sizeof *names, compare_paths);
        if (found)
            *target = target_by_path(&binding->lora->modules[index], found->entry);
        binding->matched += found != NULL;
    }
}

/* The path alone is tried last, and not for a text encoder's, which would not tell it from another's. */
static void find_by_path(LoraBinding *binding, Arena *arena)
{
    const FlatName *names = flatten_names(binding->model, arena);

    for (size_t i = 0; i < binding->lora->count; i++) {
        const ModulePath *path = &binding->lora->paths[i];
        const char *target = binding->lora->modules[i].target;
        /* Some checkpoints have OpenCLIP's projection as a linear layer, which is not transposed. */
        bool projection = target && ends_with(target, ".text_projection");
        find_path(binding, i, path->name, names, arena);
        if (lora_prefix_fits_denoiser(path->prefix))
            find_path(binding, i, path->layer.text, names, arena);
        if (projection)
            find_path(binding, i, target, names, arena);
    }
}

/* The model knows the size of its heads better than the family does. */
static unsigned head_rows_in(const Model *model, Family family, const ModuleLayer *layer)
{
    const InterleavedLayer *interleaved = &family_traits(family)->interleaved;
    char key[2 * MAPPED_NAME_BYTES] = "";
    append(key, sizeof key, "%.*s%s", (int)(strlen(layer->key) - strlen(interleaved->layer)), layer->key,
           interleaved->head_norm);
    const ModelTensor *norm = model_find(model, key);
    return norm && norm->tensor->elements && norm->tensor->elements <= UINT16_MAX
               ? (unsigned)norm->tensor->elements
               : layer->head_rows;
}

/* Leaves the target empty unless the model has all of the module's layers. */
static void find_by_key(LoraBinding *binding, size_t index, Arena *arena)
{
    ModuleTarget first = {0}, *last = &first;
    for (const ModuleLayer *layer = &binding->lora->modules[index].layer; layer; layer = layer->next) {
        *last = (ModuleTarget){layer->key ? model_find(binding->model, layer->key) : NULL, *layer, NULL};
        if (!last->entry)
            return;
        if (layer->head_rows)
            last->layer.head_rows = head_rows_in(binding->model, binding->lora->family, layer);
        ModuleTarget *next = layer->next ? arena_alloc(arena, 1, sizeof *next) : NULL;
        last->next = next;
        last = next;
    }
    binding->targets[index] = first;
    binding->matched++;
}

/* The sizes of a family may have different text encoders, which one prefix stands for. */
static void find_in_other_component(LoraBinding *binding, size_t index)
{
    const ModulePath *path = &binding->lora->paths[index];
    const Component *component = family_traits(binding->lora->family)->components;
    ModuleTarget *target = &binding->targets[index];
    MappedName mapped;
    for (unsigned rest = path->prefix->components[binding->lora->family]; rest && !target->entry;
         rest >>= 1, component++) {
        if (rest & 1 && layer_to_key(component, path->layer, 0, &mapped) &&
            row_share_is_whole(mapped.arrangement.of_other) &&
            (target->entry = model_find(binding->model, mapped.name))) {
            target->layer = (ModuleLayer){target->entry->key, mapped.arrangement, 0, NULL};
            binding->matched++;
        }
    }
}

/* Where the model's family is not known, the LoRA's is only a likeness, so its own paths come first. */
void binding_match(LoraBinding *binding, const Model *model, const Lora *lora, Arena *arena)
{
    *binding = (LoraBinding){model, lora, arena_alloc(arena, lora->count, sizeof(ModuleTarget)), 0};
    bool known = !(model->families & ONLY_UNKNOWN);
    Arena names = {0};
    if (!known)
        find_by_path(binding, &names);
    for (size_t i = 0; i < lora->count; i++) {
        if (!binding->targets[i].entry)
            find_by_key(binding, i, arena);
        if (lora->paths[i].prefix->families & FAMILY_BIT(lora->family))
            find_in_other_component(binding, i);
    }
    if (known && binding->matched < lora->count)
        find_by_path(binding, &names);
    arena_free(&names);
}

bool binding_refuse(const Lora *lora, const Model *model, const char *reason, Error *error)
{
    Error cause = {0}; /* a copy, since `reason` may be the error's own message */
    append(cause.message, sizeof cause.message, "%s", reason);
    return fail(error, "no match between %s (%s LoRA) and %s (%s model): %s", lora->file->path,
                family_label(lora->family), model->file.path, family_label(family_first(model->families)),
                cause.message);
}

bool binding_init(LoraBinding *binding, const Model *model, const Lora *lora, Step *step, Error *error)
{
    binding_match(binding, model, lora, step->arena);
    return binding->matched ||
           binding_refuse(lora, model,
                          lora->count && lora->modules[0].part == PART_TEXT_ENCODER &&
                                  lora->modules[lora->count - 1].part == PART_TEXT_ENCODER &&
                                  !model_count_part(model, PART_TEXT_ENCODER)
                              ? "the LoRA is for a text encoder, which the model lacks"
                              : "no module names one of its layers",
                          error);
}

bool binding_delta(const LoraBinding *binding, size_t module, const ModuleTarget *target, double factor,
                   ModuleDelta *delta, Error *error)
{
    const ModelTensor *entry = target->entry;
    assert(entry);
    if (!module_delta_init(delta, binding->lora, &binding->lora->modules[module], factor, error))
        return false;
    if (!dtype_is_computable(entry->tensor->dtype))
        return fail(error, "%s: %.200s is %s, which cannot be computed on", binding->model->file.path,
                    entry->key, dtype_name(entry->tensor->dtype));
    return module_delta_place(delta, &target->layer, entry->tensor,
                              family_is_first_layer(family_first(binding->model->families), entry->key),
                              error) ||
           binding_refuse(binding->lora, binding->model, error->message, error);
}

bool binding_whole_delta(const LoraBinding *binding, size_t module, double factor, Graph *graph,
                         Tensor *weight, ModuleDelta *delta, Error *error)
{
    const ModuleTarget *target = &binding->targets[module];
    if (!binding_delta(binding, module, target, factor, delta, error))
        return false;
    *weight = *target->entry->tensor;
    while ((target = target->next)) {
        if (!binding_delta(binding, module, target, factor, &(ModuleDelta){0}, error))
            return false;
        weight->value = node_join_columns(graph, weight->value, target->entry->tensor->value, 1);
        weight->shape[0] += target->entry->tensor->shape[0];
        tensor_measure(weight);
    }
    if (delta->columns) {
        TensorDelta all = tensor_delta_like(weight);
        weight->value = node_window(graph, weight->value, (Window){0, delta->columns, all.columns},
                                    all.rows * delta->columns);
        weight->shape[1] = delta->columns / (all.columns / weight->shape[1]);
        tensor_measure(weight);
        delta->columns = 0;
    }
    return true;
}

const Model *binding_base(const Step *step, Error *error)
{
    return step_checkpoint(step, "base", 0, "not a checkpoint", error);
}
