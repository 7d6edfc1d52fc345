#include "ops/rewrite/pieces.h"

#include "base/array.h"
#include "model/lora/keys.h"

#include <string.h>

static bool is_pointwise_convolution(const Lora *lora, const char *target)
{
    return target && (ends_with(target, ".skip_connection.weight") ||
                      (lora->family == FAMILY_SD1 &&
                       (ends_with(target, ".proj_in.weight") || ends_with(target, ".proj_out.weight"))));
}

/* The checkpoint's weight, as far as a module tells. LoHa and LoKr may have flattened its kernel. */
static Tensor implied_weight(const Lora *lora, const Patch *patch, const char *key)
{
    const LoraModule *module = patch->module;
    Tensor weight = {.rank = 1, .shape = {portion_whole_rows(module->portion, key, patch->rows)}};
    LoraTerm term = patch_has_weight(patch) ? lora_term(module, lora_term_count(module) - 1) : (LoraTerm){0};
    const Tensor *like = term.core ? term.core : term.whole ? term.whole : term.right;
    if (module->portion == PORTION_TRANSPOSED && like) {
        weight = (Tensor){.rank = 2, .shape = {module->columns, module->rows}};
    } else if (like && (like->rank > 1 || module->type == LORA_LOKR)) {
        uint64_t side = module->kernel && module->columns % 9 == 0 ? 3 : 1;
        bool flattened = like->rank <= 2 && module->type != LORA_PLAIN &&
                         (side > 1 || is_pointwise_convolution(lora, module->target));
        weight.rank = flattened ? 4 : GREATER(like->rank, 2);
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
    Patch patch;
    Portion portion;
    const TensorFile *base_file;
    const Tensor *base; /* NULL without */
    bool opaque;
} Placed;

static bool push(Cutter *cutter, Piece piece, Error *error)
{
    if (!piece.name || !piece.key || !ARRAY_GROW(cutter->pieces, cutter->count))
        return fail_memory(error);
    piece.order = cutter->count;
    cutter->pieces[cutter->count++] = piece;
    return true;
}

static bool cut(Cutter *cutter, const Placed *placed, const char *name, const char *key, Portion portion,
                Error *error)
{
    Piece piece = {name,
                   key,
                   placed->lora,
                   .patch = placed->patch,
                   .shape = placed->weight,
                   .base_was_given = placed->base != NULL,
                   .opaque = placed->opaque};
    Patch *patch = &piece.patch;
    if (placed->opaque) {
        piece.whole = portion == placed->portion ||
                      (portion == PORTION_SWAPPED_IF_LAST && placed->portion == PORTION_SWAPPED);
        return !piece.whole || push(cutter, piece, error);
    }
    Layer all = layer_like(&placed->weight);
    Span span = portion_span(portion, placed->key, all.rows);
    if (portion_whole_rows(portion, placed->key, span.count) != all.rows)
        return fail(error, "%s: module %.200s has rows that do not split into equal parts", patch->file->path,
                    patch->module->name);
    bool swaps =
        portion == PORTION_SWAPPED || (portion == PORTION_SWAPPED_IF_LAST && all.rows == 2 * all.columns);
    piece.shape.shape[0] = span.count;
    patch->shift -= (int64_t)span.first;
    patch->swapped ^= swaps;
    if (patch->shift >= (int64_t)span.count || patch->shift + (int64_t)patch->rows <= 0)
        return true;
    if (portion == PORTION_TRANSPOSED && piece.shape.rank == 2) {
        piece.shape.shape[0] = patch->rows = all.columns;
        piece.shape.shape[1] = all.rows;
        patch->transposed ^= true;
    }
    tensor_measure(&piece.shape);
    piece.whole = patch->rows == piece.shape.shape[0] && !patch->swapped && !patch->transposed;
    if (placed->base && !swaps && portion != PORTION_TRANSPOSED &&
        !(patch->by_input && patch->rows > span.count))
        piece.base =
            source_from_file(placed->base_file, placed->base, (Window){.first = span.first * all.columns});
    return push(cutter, piece, error);
}

static bool place(Placed *placed, const Lora *lora, const Matching *matching, size_t index, double factor,
                  Error *error)
{
    const LoraModule *module = &lora->modules[index];
    const Entry *entry = matching ? matching->targets[index].entry : NULL;
    *placed = (Placed){lora, module->target ? module->target : "", .portion = module->portion,
                       .opaque = !module->problem &&
                                 (!lora_is_understood(module) || (module->type == LORA_IA3 && !entry))};
    if (placed->opaque) {
        placed->patch = (Patch){.file = lora->file, .module = module, .factor = factor};
        return true;
    }
    if (entry && lora_needs_base(module)) {
        placed->base_file = &matching->model->file;
        placed->base = entry->tensor;
        placed->weight = *entry->tensor;
        return match_patch(matching, index, factor, &placed->patch, error);
    }
    if (!patch_init(&placed->patch, lora, module, factor, error))
        return false;
    placed->weight = implied_weight(lora, &placed->patch, placed->key);
    return patch_place(&placed->patch, module->portion, placed->key, &placed->weight, error) ||
           fail_within(error, "%s", lora->file->path);
}

bool cutter_add(Cutter *cutter, const Lora *lora, const Matching *matching, size_t index, double factor,
                Error *error)
{
    const LoraModule *module = &lora->modules[index];
    Placed placed;
    if (!place(&placed, lora, matching, index, factor, error))
        return false;
    if (!cutter->naming)
        return cut(cutter, &placed, module->name, module->name, module->portion, error);
    size_t before = cutter->count;
    Alias alias;
    int piece = 0;
    for (; module->target && naming_module(cutter->naming, module->target, piece, &alias); piece++) {
        const char *name = arena_printf(cutter->arena, "%s", alias.name);
        if (!cut(cutter, &placed, name, name, alias.portion, error))
            return false;
    }
    if (cutter->count > before)
        return true;
    if (piece)
        return fail(error, "%s: module %.200s is %s, whose rows cannot be regrouped as %s names need%s",
                    lora->file->path, module->name, lora_type_label(module),
                    naming_label(cutter->naming->kind), lora_is_understood(module) ? " without --base" : "");
    if (cutter->renames)
        return fail(error,
                    "%s: module %.200s is no layer of a known family, so its other names are not known",
                    lora->file->path, module->name);
    const char *path;
    unsigned components = lora_prefix_find(module->name, &path)->components;
    return cut(cutter, &placed, module->name,
               lora_flatten(arena_printf(cutter->arena, "%u %s", components & -components, path)),
               module->portion, error);
}
