/* Namings disagree on what a module is: one has qkv where another has q, k and v. So input modules are split
 * into slices along the output's modules, and the slices are then grouped into those. */
#include "base/array.h"
#include "lora/keys.h"
#include "ops/lora_factor/internal.h"
#include "ops/operation.h"

#include <stdlib.h>
#include <string.h>

static bool is_pointwise_convolution(const Lora *lora, const char *target)
{
    return target && (ends_with(target, ".skip_connection.weight") ||
                      (lora->family == FAMILY_SD1 &&
                       (ends_with(target, ".proj_in.weight") || ends_with(target, ".proj_out.weight"))));
}

/* The checkpoint's weight, as far as a module tells. LoHa and LoKr may have flattened its kernel. */
static Tensor implied_weight(const Lora *lora, const ModuleDelta *delta, const char *key)
{
    const LoraModule *module = delta->module;
    Tensor weight = {.rank = 1, .shape = {fused_part_whole_rows(module->fused_part, key, delta->rows)}};
    LoraTerm term =
        module_delta_has_weight(delta) ? lora_term(module, lora_term_count(module) - 1) : (LoraTerm){0};
    const Tensor *like = term.core ? term.core : term.whole ? term.whole : term.right;
    if (module->fused_part == FUSED_TRANSPOSED && like) {
        weight = (Tensor){.rank = 2, .shape = {module->columns, module->rows}};
    } else if (like && (like->rank > 1 || module->type == LORA_LOKR)) {
        uint64_t side = module->kernel && module->columns % 9 == 0 ? 3 : 1;
        bool flattened = like->rank <= 2 && module->type != LORA_PLAIN &&
                         (side > 1 || is_pointwise_convolution(lora, module->target));
        weight.rank = flattened ? 4 : MAX(like->rank, 2);
        weight.shape[1] = module->columns;
        for (unsigned axis = 2; axis < weight.rank; axis++)
            weight.shape[1] /= weight.shape[axis] = flattened ? side : like->shape[axis];
    }
    tensor_measure(&weight);
    return weight;
}

/* An input module within the checkpoint's weight. */
typedef struct {
    const Lora *lora;
    const char *key;
    Tensor weight;
    ModuleDelta delta;
    FusedPart fused_part;
    const Tensor *base; /* NULL without */
    bool upright;       /* that has the layer as the module does, though most checkpoints transpose it */
    bool opaque;
} PlacedModule;

static void push(ModuleSplitter *splitter, ModuleSlice slice)
{
    ARRAY_GROW(splitter->slices, splitter->count);
    slice.order = splitter->count;
    splitter->slices[splitter->count++] = slice;
}

/* Adds the rows of an input module that fall into one output module, if there are any. That one covers
 * `fused_part` of the checkpoint's weight. */
static bool add_slice(ModuleSplitter *splitter, const PlacedModule *placed, const char *name, const char *key,
                      FusedPart fused_part, Error *error)
{
    ModuleSlice slice = {name,
                         key,
                         placed->lora,
                         .delta = placed->delta,
                         .shape = placed->weight,
                         .base_was_given = placed->base != NULL,
                         .opaque = placed->opaque};
    ModuleDelta *delta = &slice.delta;
    if (placed->opaque) {
        slice.whole = fused_part == placed->fused_part ||
                      (fused_part == FUSED_SWAPPED_IF_LAST && placed->fused_part == FUSED_SWAPPED);
        if (slice.whole)
            push(splitter, slice);
        return true;
    }
    TensorDelta all = tensor_delta_like(&placed->weight);
    Span span = fused_part_span(fused_part, placed->key, all.rows);
    if (fused_part_whole_rows(fused_part, placed->key, span.count) != all.rows)
        return fail(error, "%s: module %.200s has rows that do not split into equal parts", delta->file->path,
                    delta->module->name);
    bool swaps =
        fused_part == FUSED_SWAPPED || (fused_part == FUSED_SWAPPED_IF_LAST && all.rows == 2 * all.columns);
    slice.shape.shape[0] = span.count;
    delta->shift -= (int64_t)span.first;
    delta->swapped ^= swaps;
    if (delta->shift >= (int64_t)span.count || delta->shift + (int64_t)delta->rows <= 0)
        return true;
    bool transposes = fused_part == FUSED_TRANSPOSED && slice.shape.rank == 2 && !placed->upright;
    if (transposes) {
        slice.shape.shape[0] = all.columns;
        slice.shape.shape[1] = all.rows;
        module_delta_transpose(delta, all.columns);
    }
    tensor_measure(&slice.shape);
    slice.whole = delta->rows == slice.shape.shape[0] && !delta->swapped && !delta->transposed;
    if (placed->base && transposes)
        slice.base = node_transposed(splitter->graph, placed->base->value, all.rows);
    else if (placed->base && !swaps && !(delta->by_input && delta->rows > span.count))
        slice.base = node_window(splitter->graph, placed->base->value,
                                 (Window){.first = span.first * all.columns}, slice.shape.elements);
    push(splitter, slice);
    return true;
}

static bool place_module(PlacedModule *placed, const Lora *lora, const LoraBinding *binding, size_t index,
                         double factor, Error *error)
{
    const LoraModule *module = &lora->modules[index];
    const ModelTensor *entry = binding ? binding->targets[index].entry : NULL;
    *placed = (PlacedModule){lora, module->target ? module->target : "", .fused_part = module->fused_part,
                             .opaque = !module->problem &&
                                       (!lora_is_understood(module) || (module->type == LORA_IA3 && !entry))};
    if (placed->opaque) {
        placed->delta = (ModuleDelta){.file = lora->file, .module = module, .factor = factor};
        return true;
    }
    if (entry && lora_needs_base(module)) {
        placed->base = entry->tensor;
        placed->weight = *entry->tensor;
        placed->upright = binding->targets[index].fused_part != module->fused_part;
        return binding_delta(binding, index, factor, &placed->delta, error);
    }
    if (!module_delta_init(&placed->delta, lora, module, factor, error))
        return false;
    placed->weight = implied_weight(lora, &placed->delta, placed->key);
    return module_delta_place(&placed->delta, module->fused_part, placed->key, &placed->weight, error) ||
           fail_within(error, "%s", lora->file->path);
}

bool splitter_add(ModuleSplitter *splitter, const Lora *lora, const LoraBinding *binding, size_t index,
                  double factor, Error *error)
{
    const LoraModule *module = &lora->modules[index];
    PlacedModule placed;
    if (!place_module(&placed, lora, binding, index, factor, error))
        return false;
    if (!splitter->naming)
        return add_slice(splitter, &placed, module->name, module->name, module->fused_part, error);
    size_t before = splitter->count;
    OldMappedName mapped;
    int nth = 0;
    for (; module->target && naming_module(splitter->naming, module->target, nth, &mapped); nth++) {
        const char *name = arena_printf(&splitter->graph->arena, "%s", mapped.name);
        if (!add_slice(splitter, &placed, name, name, mapped.fused_part, error))
            return false;
    }
    if (splitter->count > before)
        return true;
    if (nth)
        return fail(error, "%s: module %.200s is %s, whose rows cannot be regrouped as %s names need%s",
                    lora->file->path, module->name, lora_type_label(module),
                    naming_label(splitter->naming->kind),
                    lora_is_understood(module) ? " without --base" : "");
    if (splitter->renames)
        return fail(error, "%s: module %.200s has no name in the %s naming", lora->file->path, module->name,
                    naming_label(splitter->naming->kind));
    /* The naming does not know this layer. Its key is its network and path, so that it still meets the same
     * layer of another LoRA. */
    const char *path;
    unsigned components = lora_prefix_find(module->name, &path)->components;
    return add_slice(
        splitter, &placed, module->name,
        lora_flatten(arena_printf(&splitter->graph->arena, "%u %s", components & -components, path)),
        module->fused_part, error);
}

static int compare_slices(const void *a, const void *b)
{
    const ModuleSlice *first = a, *second = b;
    int order = strcmp(first->key, second->key);
    return order ? order : (first->order > second->order) - (first->order < second->order);
}

/* That of the module's weights, or else of the LoRA's first. */
static Dtype dtype_of(const Lora *lora, const LoraModule *module)
{
    for (Role role = 0; module && role <= ROLE_UP_BIAS; role++)
        if (module->tensors[role] && dtype_is_computable(module->tensors[role]->dtype))
            return module->tensors[role]->dtype;
    for (size_t i = 0; i < lora->file->count; i++)
        if (lora->members[i].module && lora->file->tensors[i].elements > 1 &&
            dtype_is_computable(lora->file->tensors[i].dtype))
            return lora->file->tensors[i].dtype;
    return DTYPE_F32;
}

static const char *suffix_of(const LoraModule *module, Role role)
{
    return module->tensors[role]->name + strlen(module->name);
}

/* Where the output keeps the input's name, it keeps the very pointer. That is how later code tells. */
static void name_module(const SliceGrouping *how, const ModuleSlice *slice, OutputModule *output)
{
    const LoraModule *module = slice->delta.module;
    bool own = how->keeps_names && slice->lora == how->first && slice->whole;
    *output = (OutputModule){
        .name = own ? module->name : slice->name,
        .up = how->naming->up,
        .down = how->naming->down,
        .has_alpha = how->naming->has_alpha,
        .part = module->part,
        .form = FORM_JOINED,
        .dtype = output_dtype(&how->step->settings,
                              dtype_of(how->first, slice->lora == how->first ? module : NULL))};
    if ((own || slice->name == module->name) && module->type == LORA_PLAIN) {
        output->up = suffix_of(module, ROLE_LEFT);
        output->down = suffix_of(module, ROLE_RIGHT);
        output->has_alpha = module->spelling == SPELLING_KOHYA || module->tensors[ROLE_ALPHA];
    }
    if (output->name == module->name && module->type == LORA_FULL && module->tensors[ROLE_WHOLE])
        output->whole = suffix_of(module, ROLE_WHOLE);
}

/* A DoRA stays one where nothing is added to it, and its new names have a place for its axis. */
static void keep_magnitude(const SliceGrouping *how, ModuleSlice *slice, OutputModule *output)
{
    ModuleDelta *delta = &slice->delta;
    const Tensor *magnitude = delta->module->tensors[ROLE_MAGNITUDE];
    bool own = output->name == delta->module->name,
         peft = !own && !output->has_alpha && how->naming->kind == NAMING_DIFFUSERS;
    if (!magnitude || (peft && delta->by_input) || (how->cuts && slice->base) || slice->shape.rank < 2)
        return;
    output->magnitude = own    ? suffix_of(delta->module, ROLE_MAGNITUDE)
                        : peft ? PEFT_MAGNITUDE
                               : ".dora_scale";
    output->magnitude_shape = own || delta->by_input ? *magnitude
                                                     : (Tensor){.rank = slice->shape.rank,
                                                                .shape = {delta->rows, 1, 1, 1, 1, 1, 1, 1}};
    if (peft)
        output->magnitude_shape = slice->shape.rank == 2
                                      ? (Tensor){.rank = 1, .shape = {delta->rows}}
                                      : (Tensor){.rank = 4, .shape = {1, delta->rows, 1, 1}};
    delta->relative = false;
}

static bool add_to_module(const ModuleSlice *slice, OutputModule *output, Arena *arena, Error *error)
{
    const ModuleDelta *delta = &slice->delta;
    const LoraModule *module = delta->module;
    TensorDelta like = tensor_delta_like(&slice->shape);
    if (slice->opaque || (delta->relative && !slice->base))
        return fail(error, "%s: module %.200s is %s, %s", delta->file->path, module->name,
                    lora_type_label(module),
                    slice->base_was_given ? "whose rows cannot be regrouped as the output's names need"
                    : lora_is_understood(module)
                        ? "whose change depends on the model that it is for; --base names that"
                        : "which is not understood, and can only be copied");
    const ModuleDelta *earlier = output->weight.first ? output->weight.first : output->bias.first;
    if (earlier &&
        (like.rows != output->shape.shape[0] ||
         (output->weight.first && module_delta_has_weight(delta) && like.columns != output->weight.columns)))
        return fail(error, "no match between %s and %s: module %.200s is %s in one and %s in the other",
                    earlier->file->path, delta->file->path, output->name,
                    tensor_shape_label(&output->shape).text, tensor_shape_label(&slice->shape).text);
    if (!output->weight.first) {
        output->shape = slice->shape;
        output->weight = like;
    }
    output->base = slice->base ? slice->base : output->base;
    if (module_delta_has_weight(delta))
        tensor_delta_add(&output->weight, delta, arena);
    if (!module_delta_has_bias(delta))
        return true;
    ModuleDelta bias = module_delta_for_bias(delta);
    output->bias.rows = like.rows;
    output->bias.columns = 1;
    tensor_delta_add(&output->bias, &bias, arena);
    return true;
}

/* Only the loaders of kohya's names know IA3. */
static bool stays_verbatim(const SliceGrouping *how, const ModuleSlice *slice, const OutputModule *output)
{
    const LoraModule *module = slice->delta.module;
    if (module->type == LORA_IA3 && how->naming->kind != NAMING_KOHYA && output->name != module->name)
        return false;
    return slice->opaque || (how->keeps_types && module->type != LORA_PLAIN);
}

/* Makes one output module of the slices that share its key. */
static bool group_one(const SliceGrouping *how, const ModuleSlice *slices, size_t count, bool keeps_dora,
                      OutputModule *output, Error *error)
{
    Arena *arena = how->step->arena;
    ModuleSlice first = *slices;
    name_module(how, &first, output);
    bool alone = count == 1 && first.whole && first.delta.factor == 1;
    if (alone && stays_verbatim(how, &first, output)) {
        output->form = FORM_VERBATIM;
        output->members = first.lora->members;
        tensor_delta_add(&output->weight, &first.delta, arena);
        return true;
    }
    if (alone && keeps_dora)
        keep_magnitude(how, &first, output);
    for (size_t i = 0; i < count; i++)
        if (!add_to_module(i ? &slices[i] : &first, output, arena, error))
            return false;
    return true;
}

static bool group_all(const SliceGrouping *how, const ModuleSlice *slices, size_t count, bool keeps_dora,
                      OutputLora *output_lora, Error *error)
{
    output_lora->count = 0;
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && strcmp(slices[first].key, slices[end].key) == 0)
            end++;
        if (!group_one(how, slices + first, end - first, keeps_dora,
                       &output_lora->modules[output_lora->count++], error))
            return false;
    }
    return true;
}

/* One of PEFT's magnitudes makes diffusers expect one in every module. An input that mixes them under its own
 * names is for another loader. */
static bool mixes_dora(const SliceGrouping *how, const OutputLora *output_lora)
{
    size_t doras = 0, own = 0;
    for (const OutputModule *output = output_lora->modules;
         output < output_lora->modules + output_lora->count; output++) {
        const ModuleDelta *delta = output->weight.first;
        doras += output->magnitude && strstr(output->magnitude, PEFT_MAGNITUDE);
        own += delta && !delta->next && delta->file == how->first->file &&
               output->name == delta->module->name &&
               !output->magnitude == !delta->module->tensors[ROLE_MAGNITUDE];
    }
    return doras && doras < output_lora->count && own < output_lora->count;
}

static void warn(const SliceGrouping *how, const OutputLora *output_lora)
{
    size_t foreign = 0, partial = 0, outside = 0;
    for (const OutputModule *output = output_lora->modules;
         output < output_lora->modules + output_lora->count; output++) {
        const ModuleDelta *delta = output->weight.first ? output->weight.first : output->bias.first;
        bool renamed = delta && output->name != delta->module->name;
        foreign += renamed && how->naming->kind == NAMING_DIFFUSERS &&
                   (output->form == FORM_VERBATIM || output_module_is_vector(output));
        partial += how->cuts && output->magnitude;
        outside += renamed && how->naming->family == FAMILY_FLUX && starts_with(output->name, "lora_unet_") &&
                   !strstr(output->name, "_blocks_");
    }
    if (foreign)
        lines_add(
            &how->step->warnings,
            "%zu module%s no factors, and diffusers reads no others; they are kept under LyCORIS's suffixes",
            foreign, foreign == 1 ? " has" : "s have");
    if (partial)
        lines_add(&how->step->warnings, "DoRA keeps its magnitudes, and the error is of its low-rank part "
                                        "alone; with --base, its whole change is fitted");
    if (outside)
        lines_add(&how->step->warnings,
                  "under kohya's names, diffusers drops the layers outside Flux's blocks; "
                  "`sdbench lora convert --naming diffusers` writes a file for it");
}

bool group_slices(const SliceGrouping *how, ModuleSlice *slices, size_t count, OutputLora *output_lora,
                  Error *error)
{
    qsort(slices, count, sizeof *slices, compare_slices);
    output_lora->modules = arena_alloc(how->step->arena, count, sizeof(OutputModule));
    if (!group_all(how, slices, count, true, output_lora, error))
        return false;
    if (mixes_dora(how, output_lora) && !group_all(how, slices, count, false, output_lora, error))
        return fail_within(error, "diffusers reads no file that mixes DoRA with other modules");
    warn(how, output_lora);
    return true;
}
