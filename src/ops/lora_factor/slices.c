/* Namings disagree on what a module is: one has qkv where another has q, k and v. So input modules are split
 * into slices along the output's modules, and the slices are then grouped into those. */
#include "base/array.h"
#include "family/detect.h"
#include "lora/keys.h"
#include "ops/lora_factor/internal.h"
#include "ops/operation.h"

#include <stdlib.h>
#include <string.h>

static bool is_pointwise_convolution(const Lora *lora, const char *target)
{
    return target && (ends_with(target, ".skip_connection.weight") ||
                      family_shape_fit(lora->family, target, (uint64_t[]){1, 1, 1, 1}, 4) == SHAPE_SIMILAR);
}

/* The checkpoint's weight, as far as a module tells. LoHa and LoKr may have flattened its kernel. */
static Tensor implied_weight(const Lora *lora, const ModuleDelta *delta)
{
    const LoraModule *module = delta->module;
    RowShare share = module->layer.arrangement.of_native;
    Tensor weight = {.rank = 1, .shape = {delta->rows * share.total / share.count}};
    LoraTerm term =
        module_delta_has_weight(delta) ? lora_term(module, lora_term_count(module) - 1) : (LoraTerm){0};
    const Tensor *like = term.core ? term.core : term.whole ? term.whole : term.right;
    if (module->layer.arrangement.transform == TRANSFORM_TRANSPOSED && like) {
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

/* An input module within the checkpoint's weight. Several that it fuses count as one. */
typedef struct {
    const Lora *lora;
    Tensor weight;
    ModuleDelta delta;
    bool has_base; /* the weight is that of --base */
    bool upright;  /* that has the layer as the module does, though most checkpoints transpose it */
    bool opaque;
} PlacedModule;

static void push(ModuleSplitter *splitter, ModuleSlice slice)
{
    ARRAY_GROW(splitter->slices, splitter->count);
    slice.order = splitter->count;
    splitter->slices[splitter->count++] = slice;
}

/* An output module, and how it lies in a share of the checkpoint's weight. */
typedef struct {
    const char *name, *key;
    RowShare within;
    Arrangement arrangement;
    bool is_input; /* it is the input module, with its rows in the same order */
} SliceTarget;

static bool is_same_place(const ModuleLayer *layer, const SliceTarget *into)
{
    const Arrangement *own = &layer->arrangement, *other = &into->arrangement;
    return into->is_input || (!layer->next && !layer->head_rows &&
                              memcmp(&own->of_native, &other->of_native, sizeof(RowShare)) == 0 &&
                              (own->transform == other->transform || own->transform == TRANSFORM_POINTWISE ||
                               other->transform == TRANSFORM_POINTWISE));
}

/* Adds the rows of an input module that fall into one output module, if there are any. */
static bool add_slice(ModuleSplitter *splitter, const PlacedModule *placed, const SliceTarget *into,
                      Error *error)
{
    ModuleSlice slice = {into->name,
                         into->key,
                         placed->lora,
                         .delta = placed->delta,
                         .shape = placed->weight,
                         .base_was_given = placed->has_base,
                         .opaque = placed->opaque};
    ModuleDelta *delta = &slice.delta;
    if (placed->opaque) {
        slice.whole = is_same_place(&delta->module->layer, into);
        if (slice.whole)
            push(splitter, slice);
        return true;
    }
    TensorDelta all = tensor_delta_like(&placed->weight);
    RowShare within = into->within, share = into->arrangement.of_native;
    Span outer = row_share_span(within, all.rows), span = row_share_span(share, outer.count);
    if (span.count * share.total / share.count * within.total / within.count != all.rows)
        return fail(error, "%s: module %.200s has rows that do not split into equal parts", delta->file->path,
                    delta->module->name);
    span.first += outer.first;
    bool swaps = arrangement_swaps(into->arrangement, all.rows, all.columns),
         interleaves = into->is_input && delta->head_rows;
    if (swaps && span.count % 2)
        return fail(error, "%s: module %.200s has rows that do not split into halves", delta->file->path,
                    delta->module->name);
    slice.shape.shape[0] = span.count;
    delta->shift -= (int64_t)span.first;
    delta->swapped ^= swaps;
    delta->head_rows = interleaves ? 0 : delta->head_rows;
    if (delta->shift >= (int64_t)span.count || delta->shift + (int64_t)delta->rows <= 0)
        return true;
    bool transposes =
        into->arrangement.transform == TRANSFORM_TRANSPOSED && slice.shape.rank == 2 && !placed->upright;
    if (transposes) {
        slice.shape.shape[0] = all.columns;
        slice.shape.shape[1] = all.rows;
        module_delta_transpose(delta, all.columns);
    }
    tensor_measure(&slice.shape);
    slice.whole =
        delta->rows == slice.shape.shape[0] && !delta->swapped && !delta->head_rows && !delta->transposed;
    if (placed->has_base && transposes)
        slice.base = node_transposed(splitter->graph, placed->weight.value, all.rows);
    else if (placed->has_base && !swaps && !interleaves && !(delta->by_input && delta->rows > span.count))
        slice.base = node_window(splitter->graph, placed->weight.value,
                                 (Window){.first = span.first * all.columns}, slice.shape.elements);
    push(splitter, slice);
    return true;
}

static bool place_module(const ModuleSplitter *splitter, PlacedModule *placed, const LoraBinding *binding,
                         size_t index, double factor, Error *error)
{
    const Lora *lora = placed->lora;
    const LoraModule *module = &lora->modules[index];
    const ModuleTarget *target = binding && binding->targets[index].entry ? &binding->targets[index] : NULL;
    placed->opaque =
        !module->problem && (!lora_is_understood(module) || (module->type == LORA_IA3 && !target));
    if (placed->opaque) {
        placed->delta = (ModuleDelta){.file = lora->file, .module = module, .factor = factor};
        return true;
    }
    if (target && lora_needs_base(module)) {
        placed->has_base = true;
        placed->upright = target->layer.arrangement.transform != module->layer.arrangement.transform;
        return binding_whole_delta(binding, index, factor, splitter->graph, &placed->weight, &placed->delta,
                                   error);
    }
    if (!module_delta_init(&placed->delta, lora, module, factor, error))
        return false;
    ModuleLayer layer = module->layer;
    layer.arrangement.of_other = SAME_ARRANGEMENT.of_other;
    layer.head_rows = !splitter->naming ? 0 : target ? target->layer.head_rows : layer.head_rows;
    placed->weight = implied_weight(lora, &placed->delta);
    return module_delta_place(&placed->delta, &layer, &placed->weight, false, error) ||
           fail_within(error, "%s", lora->file->path);
}

bool splitter_add(ModuleSplitter *splitter, const Lora *lora, const LoraBinding *binding, size_t index,
                  double factor, Error *error)
{
    const LoraModule *module = &lora->modules[index];
    PlacedModule placed = {.lora = lora};
    if (!place_module(splitter, &placed, binding, index, factor, error))
        return false;
    SliceTarget itself = {module->name, module->name, SAME_ARRANGEMENT.of_other, module->layer.arrangement,
                          true};
    if (!splitter->naming)
        return add_slice(splitter, &placed, &itself, error);
    size_t before = splitter->count;
    bool named = false;
    for (const ModuleLayer *layer = &module->layer; layer && layer->key; layer = layer->next) {
        MappedName mapped;
        for (int nth = 0; naming_module(splitter->naming, layer->key, nth, &mapped); nth++) {
            const char *name = arena_printf(&splitter->graph->arena, "%s", mapped.name);
            if (!add_slice(splitter, &placed,
                           &(SliceTarget){name, name, layer->arrangement.of_other, mapped.arrangement, false},
                           error))
                return false;
            named = true;
        }
    }
    if (splitter->count > before)
        return true;
    if (named)
        return fail(error, "%s: module %.200s is %s, whose rows cannot be regrouped as %s names need%s",
                    lora->file->path, module->name, lora_type_label(module),
                    naming_label(splitter->naming->kind),
                    lora_is_understood(module) ? " without --base" : "");
    if (splitter->renames)
        return fail(error, "%s: module %.200s has no name in the %s naming", lora->file->path, module->name,
                    naming_label(splitter->naming->kind));
    /* The naming does not know this layer. Its key is its network and path, so that it still meets the same
     * layer of another LoRA. */
    const ModulePath *path = &lora->paths[index];
    itself.key = lora_flatten(
        arena_printf(&splitter->graph->arena, "%d %d %s",
                     (int)(lora_prefix_fits_denoiser(path->prefix) ? PART_DENOISER : path->prefix->part),
                     path->prefix->part == PART_TEXT_ENCODER ? path->prefix->encoder : 0, path->layer.text));
    return add_slice(splitter, &placed, &itself, error);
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
        .is_table = lora_changes_table(slice->lora, module),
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

static void narrow_deltas(const TensorDelta *tensor_delta)
{
    for (ModuleDelta *delta = tensor_delta->first; delta; delta = delta->next)
        delta->columns = delta->module->columns < tensor_delta->columns ? delta->module->columns : 0;
}

/* LoRAs for variants of a model differ in the inputs of the first layer, of which they share the first. */
static bool may_differ_in_inputs(const ModuleSlice *slice, const OutputModule *output)
{
    const char *target = slice->delta.module->target;
    const Tensor *own = &slice->shape, *other = &output->shape;
    return target && family_is_first_layer(slice->lora->family, target) && !slice->base && !output->base &&
           own->rank > 1 && own->rank == other->rank &&
           own->elements / own->shape[1] == other->elements / other->shape[1];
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
    bool widens =
        output->weight.first && module_delta_has_weight(delta) && may_differ_in_inputs(slice, output);
    if (earlier &&
        (like.rows != output->shape.shape[0] || (output->weight.first && module_delta_has_weight(delta) &&
                                                 like.columns != output->weight.columns && !widens)))
        return fail(error, "no match between %s and %s: module %.200s is %s in one and %s in the other",
                    earlier->file->path, delta->file->path, output->name,
                    tensor_shape_label(&output->shape).text, tensor_shape_label(&slice->shape).text);
    if (!output->weight.first || (widens && like.columns > output->weight.columns)) {
        output->shape = slice->shape;
        output->weight.rows = like.rows;
        output->weight.columns = like.columns;
    }
    output->base = slice->base ? slice->base : output->base;
    if (module_delta_has_weight(delta))
        tensor_delta_add(&output->weight, delta, arena);
    if (widens)
        narrow_deltas(&output->weight);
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
    /* These names make diffusers use its reader for Flux, which knows only the blocks. */
    bool double_blocks = family_has_denoiser_name(FAMILY_BIT(how->naming->family), "double_blocks.0.");
    size_t foreign = 0, partial = 0, outside = 0;
    for (const OutputModule *output = output_lora->modules;
         output < output_lora->modules + output_lora->count; output++) {
        const ModuleDelta *delta = output->weight.first ? output->weight.first : output->bias.first;
        bool renamed = delta && output->name != delta->module->name;
        foreign += renamed && how->naming->kind == NAMING_DIFFUSERS &&
                   (output->form == FORM_VERBATIM || output_module_is_vector(output));
        partial += how->cuts && output->magnitude;
        outside += renamed && double_blocks && starts_with(output->name, "lora_unet_") &&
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
