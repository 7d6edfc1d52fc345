/* Which tensors are blended, copied or dropped. */
#include "base/path.h"
#include "ops/merge/merger.h"

#include <string.h>

/* Float tensors that could not be blended, for one warning at the end. */
typedef struct {
    size_t count;
    const Tensor *first;
} Unblended;

static void record(Merger *merger, Fate fate, const Entry *entry)
{
    merger->plan->fates[fate][entry->part]++;
}

static bool pruned(Merger *merger, const Entry *entry)
{
    if (!merger->prune || (entry->part != PART_EMA && entry->part != PART_OPTIMIZER))
        return false;
    record(merger, FATE_PRUNED, entry);
    lines_add(&merger->plan->pruned, "%s", entry->key);
    return true;
}

static bool copy(Merger *merger, int input, const Entry *entry, Fate fate, Error *error)
{
    record(merger, fate, entry);
    if (strcmp(entry->key, "alphas_cumprod") == 0 && entry->tensor->dtype != DTYPE_BF16 &&
        output_dtype(merger->settings, entry->tensor->dtype) == DTYPE_BF16)
        lines_add(&merger->plan->warnings, "BF16 rounds the noise schedule coarsely, which harms programs "
                                           "that read it from the file; f16 or f32 does not");
    if (name_is_position_ids(entry->key))
        return merger_add_position_ids(merger, merger->models[input], entry, error);
    return merger_add_copy(merger, entry->key, merger->models[input], entry->tensor, entry->tensor->dtype,
                           error);
}

/* Fills in each input's entry for a key, and tells whether all have one. */
static bool match(const Merger *merger, const char *key, const Entry *entries[MAX_TERMS])
{
    bool everywhere = true;
    for (int i = 0; i < merger->count; i++) {
        entries[i] = model_find(merger->models[i], key);
        everywhere &= entries[i] != NULL;
    }
    return everywhere;
}

static bool is_weight(const Entry *entry)
{
    return entry->part != PART_SCHEDULE && entry->part != PART_MARKER && !name_is_position_ids(entry->key);
}

static bool can_blend(const Merger *merger, const Entry *const *entries, Unblended *unblended)
{
    for (int i = 0; i < merger->count; i++) {
        if (dtype_is_computed(entries[i]->tensor->dtype))
            continue;
        if (!dtype_is_integer(entries[0]->tensor->dtype) && unblended->count++ == 0)
            unblended->first = entries[i]->tensor;
        return false;
    }
    return true;
}

static bool add_from_a(Merger *merger, const Entry *entry, int block, Unblended *unblended, Error *error)
{
    const Entry *entries[MAX_TERMS] = {0};
    bool everywhere = match(merger, entry->key, entries);
    if (is_weight(entry) && !merge_check_shapes(merger->models, entries, merger->count, error))
        return false;
    if (!everywhere)
        return copy(merger, 0, entry, FATE_ONLY_A, error);
    if (!is_weight(entry) || block == NO_BLOCK || !can_blend(merger, entries, unblended))
        return copy(merger, 0, entry, FATE_KEPT, error);
    record(merger, FATE_MERGED, entry);
    return merger_add_blend(merger, entries, block, error);
}

static bool add_from_b(Merger *merger, const Entry *entry, Error *error)
{
    if (entry->part == PART_EMA || entry->part == PART_MARKER) {
        record(merger, FATE_LEFT_OUT, entry);
        return true;
    }
    if (pruned(merger, entry))
        return true;
    const Entry *entries[MAX_TERMS] = {0};
    match(merger, entry->key, entries);
    merger->gained_parts |=
        !merger->models[1]->bare && (entry->part == PART_TEXT_ENCODER || entry->part == PART_VAE);
    return (!is_weight(entry) || merge_check_shapes(merger->models, entries, merger->count, error)) &&
           copy(merger, 1, entry, FATE_ONLY_B, error);
}

static bool check_overlap(const Merger *merger, Error *error)
{
    const Model *a = merger->models[0];
    const Entry *entries[MAX_TERMS];
    for (size_t i = 0; i < a->count; i++)
        if (match(merger, a->entries[i].key, entries))
            return true;
    return fail(error, "%s has no tensor name in common with %s, so there is nothing to merge",
                path_name(a->file.path),
                merger->count == 2 ? path_name(merger->models[1]->file.path) : "both other models");
}

bool merger_add_tensors(Merger *merger, Error *error)
{
    const Model *a = merger->models[0], *b = merger->models[1];
    if (!check_overlap(merger, error))
        return false;
    Unblended unblended = {0};
    for (size_t i = 0; i < a->count; i++) {
        const Entry *entry = &a->entries[i];
        if ((entry->part == PART_VAE && merger->vae) || pruned(merger, entry))
            continue;
        if (!add_from_a(merger, entry, merger->block_of[i], &unblended, error))
            return false;
    }
    for (const Entry *entry = b->entries; entry < b->entries + b->count; entry++)
        if (!(entry->part == PART_VAE && merger->vae) && !model_find(a, entry->key) &&
            !add_from_b(merger, entry, error))
            return false;
    for (size_t i = 0; merger->count > 2 && i < merger->models[2]->count; i++) {
        const Entry *entry = &merger->models[2]->entries[i];
        if (!model_find(a, entry->key) && !model_find(b, entry->key))
            record(merger, FATE_LEFT_OUT, entry);
    }
    if (unblended.count)
        lines_add(&merger->plan->warnings,
                  "%zu tensor%s copied from A, not merged, as %s cannot be computed on (first: %s)",
                  unblended.count, unblended.count == 1 ? " is" : "s are", dtype_name(unblended.first->dtype),
                  unblended.first->name);
    return true;
}
