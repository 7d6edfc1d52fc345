#include "ops/rewrite/gather.h"

#include "ops/operation.h"

#include <stdlib.h>
#include <string.h>

static int compare_pieces(const void *a, const void *b)
{
    const Piece *first = a, *second = b;
    int order = strcmp(first->key, second->key);
    return order ? order : (first->order > second->order) - (first->order < second->order);
}

/* That of the module's weights, or else of the LoRA's first. */
static Dtype dtype_of(const Lora *lora, const LoraModule *module)
{
    for (Role role = 0; module && role <= ROLE_UP_BIAS; role++)
        if (module->tensors[role] && dtype_is_computed(module->tensors[role]->dtype))
            return module->tensors[role]->dtype;
    for (size_t i = 0; i < lora->file->count; i++)
        if (lora->members[i].module && lora->file->tensors[i].elements > 1 &&
            dtype_is_computed(lora->file->tensors[i].dtype))
            return lora->file->tensors[i].dtype;
    return DTYPE_F32;
}

static const char *suffix_of(const LoraModule *module, Role role)
{
    return module->tensors[role]->name + strlen(module->name);
}

static void name_draft(const Gathering *how, const Piece *piece, Draft *draft)
{
    const LoraModule *module = piece->patch.module;
    bool own = how->keeps_names && piece->lora == how->first && piece->whole;
    *draft = (Draft){.name = own ? module->name : piece->name,
                     .up = how->naming->up,
                     .down = how->naming->down,
                     .has_alpha = how->naming->has_alpha,
                     .part = module->part,
                     .form = FORM_JOINED,
                     .dtype = output_dtype(how->settings,
                                           dtype_of(how->first, piece->lora == how->first ? module : NULL))};
    if ((own || piece->name == module->name) && module->type == LORA_PLAIN) {
        draft->up = suffix_of(module, ROLE_LEFT);
        draft->down = suffix_of(module, ROLE_RIGHT);
        draft->has_alpha = module->spelling == SPELLING_KOHYA || module->tensors[ROLE_ALPHA];
    }
}

/* A DoRA stays one where nothing is added to it, and its new names have a place for its axis. */
static void keep_magnitude(const Gathering *how, Piece *piece, Draft *draft)
{
    Patch *patch = &piece->patch;
    const Tensor *magnitude = patch->module->tensors[ROLE_MAGNITUDE];
    bool own = draft->name == patch->module->name, peft = !own && !draft->has_alpha;
    if (!magnitude || (peft && patch->by_input) || (how->cuts && piece->base.read) || piece->shape.rank < 2)
        return;
    draft->magnitude = own ? suffix_of(patch->module, ROLE_MAGNITUDE) : peft ? PEFT_MAGNITUDE : ".dora_scale";
    draft->magnitude_shape = own || patch->by_input ? *magnitude
                                                    : (Tensor){.rank = piece->shape.rank,
                                                               .shape = {patch->rows, 1, 1, 1, 1, 1, 1, 1}};
    if (peft)
        draft->magnitude_shape = piece->shape.rank == 2
                                     ? (Tensor){.rank = 1, .shape = {patch->rows}}
                                     : (Tensor){.rank = 4, .shape = {1, patch->rows, 1, 1}};
    patch->relative = false;
}

static bool add_piece(const Piece *piece, Draft *draft, Arena *arena, Error *error)
{
    const Patch *patch = &piece->patch;
    const LoraModule *module = patch->module;
    Layer like = layer_like(&piece->shape);
    if (piece->opaque || (patch->relative && !piece->base.read))
        return fail(error, "%s: module %.200s is %s, %s", patch->file->path, module->name,
                    lora_type_label(module),
                    piece->base_was_given ? "whose rows cannot be regrouped as the output's names need"
                    : lora_is_understood(module)
                        ? "whose change depends on the model that it is for; --base names that"
                        : "which is not understood, and can only be copied");
    const Patch *earlier = draft->weight.first ? draft->weight.first : draft->bias.first;
    if (earlier && (like.rows != draft->shape.shape[0] || (draft->weight.first && patch_has_weight(patch) &&
                                                           like.columns != draft->weight.columns)))
        return fail(error, "no match between %s and %s: module %.200s is %s in one and %s in the other",
                    earlier->file->path, patch->file->path, draft->name,
                    tensor_shape_label(&draft->shape).text, tensor_shape_label(&piece->shape).text);
    if (!draft->weight.first) {
        draft->shape = piece->shape;
        draft->weight = like;
    }
    draft->base = piece->base.read ? piece->base : draft->base;
    if (patch_has_weight(patch) && !layer_add(&draft->weight, patch, arena))
        return fail_memory(error);
    if (!patch_has_bias(patch))
        return true;
    Patch bias = patch_for_bias(patch);
    draft->bias.rows = like.rows;
    draft->bias.columns = 1;
    return layer_add(&draft->bias, &bias, arena) || fail_memory(error);
}

static bool gather_one(const Gathering *how, Piece *pieces, size_t count, Draft *draft, Error *error)
{
    Arena *arena = &how->plan->stream.arena;
    name_draft(how, pieces, draft);
    bool alone = count == 1 && pieces->whole && pieces->patch.factor == 1;
    if (alone && (pieces->opaque || (how->keeps_types && pieces->patch.module->type != LORA_PLAIN))) {
        draft->form = FORM_VERBATIM;
        draft->members = pieces->lora->members;
        return layer_add(&draft->weight, &pieces->patch, arena) || fail_memory(error);
    }
    if (alone)
        keep_magnitude(how, pieces, draft);
    for (size_t i = 0; i < count; i++)
        if (!add_piece(&pieces[i], draft, arena, error))
            return false;
    return true;
}

static void warn(const Gathering *how, const Manuscript *manuscript)
{
    size_t foreign = 0, partial = 0;
    bool narrowed = false;
    for (const Draft *draft = manuscript->drafts; draft < manuscript->drafts + manuscript->count; draft++) {
        foreign += !how->keeps_names && how->naming->kind == NAMING_DIFFUSERS &&
                   (draft->form == FORM_VERBATIM || draft->shape.rank < 2);
        partial += how->cuts && draft->magnitude;
        for (const Patch *patch = draft->weight.first; patch; patch = patch->next)
            narrowed |= draft->dtype == DTYPE_F16 && patch->module->tensors[ROLE_LEFT] &&
                        patch->module->tensors[ROLE_LEFT]->dtype > DTYPE_F16;
    }
    if (narrowed && strcmp(settings_text(how->settings, "dtype"), "keep") == 0)
        lines_add(&how->plan->warnings, "the output is F16 as the first LoRA is, which loses a later one's "
                                        "smallest values; --dtype f32 or bf16 does not");
    if (foreign)
        lines_add(
            &how->plan->warnings,
            "%zu module%s no factors, and diffusers reads no others; they are kept under LyCORIS's suffixes",
            foreign, foreign == 1 ? " has" : "s have");
    if (partial)
        lines_add(&how->plan->warnings, "DoRA keeps its magnitudes, and the error is of its low-rank part "
                                        "alone; with --base, its whole change is fitted");
}

bool gather_drafts(const Gathering *how, Piece *pieces, size_t count, Manuscript *manuscript, Error *error)
{
    qsort(pieces, count, sizeof *pieces, compare_pieces);
    if (!(manuscript->drafts = arena_alloc(&how->plan->stream.arena, count, sizeof(Draft))))
        return fail_memory(error);
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && strcmp(pieces[first].key, pieces[end].key) == 0)
            end++;
        if (!gather_one(how, pieces + first, end - first, &manuscript->drafts[manuscript->count++], error))
            return false;
    }
    warn(how, manuscript);
    return true;
}
