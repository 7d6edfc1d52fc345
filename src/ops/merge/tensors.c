/* Which tensors are blended, copied or dropped. */
#include "base/path.h"
#include "base/text.h"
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

static bool dropped(Merger *merger, const Entry *entry)
{
    if (entry->part == PART_SCALE) {
        record(merger, FATE_LEFT_OUT, entry);
        return true;
    }
    if (!merger->mix.prune || (entry->part != PART_EMA && entry->part != PART_OPTIMIZER))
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
    return merger_add_copy(merger, entry->key, merger->models[input], entry,
                           model_kept_dtype(merger->models[input], entry->tensor), error);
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
    bool in_network =
        entry->part == PART_DENOISER || entry->part == PART_TEXT_ENCODER || entry->part == PART_VAE;
    if (!is_weight(entry) || block == NO_BLOCK || (merger->networks_only && !in_network) ||
        !can_blend(merger, entries, unblended))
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
    if (dropped(merger, entry))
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

static bool add_from_several(Merger *merger, Error *error)
{
    const Model *a = merger->models[0], *b = merger->models[1];
    if (!check_overlap(merger, error))
        return false;
    Unblended unblended = {0};
    for (size_t i = 0; i < a->count; i++) {
        const Entry *entry = &a->entries[i];
        if ((entry->part == PART_VAE && merger->vae) || dropped(merger, entry))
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

static bool add_from_one(Merger *merger, Error *error)
{
    const Model *model = merger->models[0];
    for (const Entry *entry = model->entries; entry < model->entries + model->count; entry++) {
        bool taken = (entry->part == PART_VAE && merger->vae) || dropped(merger, entry);
        if ((!taken && merger->take && !merger->take(merger, entry, &taken, error)) ||
            (!taken && !copy(merger, 0, entry,
                             bake_find(&merger->bake, entry->key) ? FATE_PATCHED : FATE_COPIED, error)))
            return false;
    }
    return true;
}

/* A denoiser that came without its prefix goes out without, unless it has become a whole checkpoint. */
static void restore_bare_names(const Merger *merger)
{
    const Sink *sink = merger->plan->stream.sinks;
    for (size_t i = 0; merger->models[0]->bare && !merger->gained_parts && i < sink->count; i++) {
        const char *bare = after_prefix(sink->tensors[i].name, DENOISER_PREFIX);
        if (bare && family_has_denoiser_name(merger->models[0]->families, bare))
            sink->tensors[i].name = bare;
    }
}

static void warn_of_fp8(const Merger *merger)
{
    const Model *a = merger->models[0];
    bool scaled = false, kept = strcmp(settings_text(merger->settings, "dtype"), "keep") == 0;
    for (size_t i = 0; i < a->count; i++)
        scaled |= a->entries[i].tensor->scale != NULL;
    Dtype dtype = output_dtype(merger->settings, scaled ? a->unscaled : model_main_dtype(a));
    if (scaled && (kept || DTYPE_IS_FP8(dtype)))
        lines_add(&merger->plan->warnings,
                  "%s's FP8 scales are multiplied out, and its weights written as %s%s",
                  path_name(a->file.path), dtype_name(dtype),
                  kept ? "" : ", which without scales loses the small ones");
    else if (kept && DTYPE_IS_FP8(dtype) && (merger->count > 1 || merger->bake.layers))
        lines_add(&merger->plan->warnings, "the output is FP8 as A is, which rounds most small changes away; "
                                           "--dtype bf16 or f16 keeps them");
}

bool merger_fill_sink(Merger *merger, Error *error)
{
    if (!(merger->count == 1 ? add_from_one : add_from_several)(merger, error) ||
        !merger_add_vae(merger, error))
        return false;
    restore_bare_names(merger);
    warn_of_fp8(merger);
    return !merger->bake.layers || bake_request_report(merger->plan, error);
}
