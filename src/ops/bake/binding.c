/* Finds each module's tensor in a checkpoint: by the family's name tables, or else by its path. */
#include "ops/bake/binding.h"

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

static FlatName *flatten_names(const Model *model, Arena *arena)
{
    FlatName *names = arena_alloc(arena, model->count, sizeof *names);
    for (const ModelTensor *entry = model->entries; entry < model->entries + model->count; entry++) {
        const char *inner = after_prefix(entry->key, DENOISER_PREFIX), *path = inner ? inner : entry->key;
        FlatName *name = &names[entry - model->entries];
        *name = (FlatName){lora_flatten(arena_printf(arena, "%s", path)), entry};
    }
    qsort(names, model->count, sizeof *names, compare_paths);
    return names;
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
        *target = (ModuleTarget){found ? found->entry : NULL, FUSED_WHOLE};
        binding->matched += found != NULL;
    }
}

/* The path alone is tried last, and not for a text encoder's, which would not tell it from another's. */
static void find_by_path(LoraBinding *binding, Arena *arena)
{
    const FlatName *names = flatten_names(binding->model, arena);

    for (size_t i = 0; i < binding->lora->count; i++) {
        const char *name = binding->lora->spelt[i], *path, *target = binding->lora->modules[i].target;
        bool denoiser = lora_prefix_find(name, &path)->components & COMPONENT_DENOISER;
        /* Some checkpoints have OpenCLIP's projection as a linear layer, which is not transposed. */
        bool projection = target && ends_with(target, ".text_projection");
        find_path(binding, i, name, names, arena);
        if (denoiser)
            find_path(binding, i, path, names, arena);
        if (projection)
            find_path(binding, i, target, names, arena);
    }
}

static void find_targets(LoraBinding *binding, Arena *arena)
{
    const Lora *lora = binding->lora;
    binding->targets = arena_alloc(arena, lora->count, sizeof(ModuleTarget));
    for (size_t i = 0; i < lora->count; i++) {
        const LoraModule *module = &lora->modules[i];
        binding->targets[i] = (ModuleTarget){
            module->target ? model_find(binding->model, module->target) : NULL, module->fused_part};
        binding->matched += binding->targets[i].entry != NULL;
    }
    Arena names = {0};
    if (binding->matched < lora->count)
        find_by_path(binding, &names);
    arena_free(&names);
}

static bool refuse(const LoraBinding *binding, const char *reason, Error *error)
{
    Error cause = {0}; /* a copy, since `reason` may be the error's own message */
    append(cause.message, sizeof cause.message, "%s", reason);
    return fail(error, "no match between %s (%s LoRA) and %s (%s model): %s", binding->lora->file->path,
                family_label(binding->lora->family), binding->model->file.path,
                family_label(family_first(binding->model->families)), cause.message);
}

bool binding_init(LoraBinding *binding, const Model *model, const Lora *lora, Step *step, Error *error)
{
    *binding = (LoraBinding){.model = model, .lora = lora};
    FamilySet shared = lora->possible & model->families;
    if (!shared && !((lora->possible | model->families) & ONLY_UNKNOWN))
        return refuse(binding, "the families differ", error);
    if (shared && !(shared & FAMILY_BIT(lora->family)))
        binding->lora = lora_in_family(lora, family_first(shared), step->arena);
    find_targets(binding, step->arena);
    return binding->matched || refuse(binding,
                                      lora->count && lora->modules[0].part == PART_TEXT_ENCODER &&
                                              lora->modules[lora->count - 1].part == PART_TEXT_ENCODER &&
                                              !model_count_part(model, PART_TEXT_ENCODER)
                                          ? "the LoRA is for a text encoder, which the model lacks"
                                          : "no module names one of its layers",
                                      error);
}

bool binding_delta(const LoraBinding *binding, size_t module, double factor, ModuleDelta *delta, Error *error)
{
    ModuleTarget target = binding->targets[module];
    assert(target.entry);
    if (!module_delta_init(delta, binding->lora, &binding->lora->modules[module], factor, error))
        return false;
    if (!dtype_is_computable(target.entry->tensor->dtype))
        return fail(error, "%s: %.200s is %s, which cannot be computed on", binding->model->file.path,
                    target.entry->key, dtype_name(target.entry->tensor->dtype));
    return module_delta_place(delta, target.fused_part, target.entry->key, target.entry->tensor, error) ||
           refuse(binding, error->message, error);
}

const Model *binding_base(const Step *step, Error *error)
{
    return step_checkpoint(step, "base", 0, "not a checkpoint", error);
}
