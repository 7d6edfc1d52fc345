/* Taking the whole VAE from one model. */
#include "base/path.h"
#include "base/text.h"
#include "ops/merge/merger.h"

#include <string.h>

static bool has_vae(const Model *model)
{
    return model_count_part(model, PART_VAE) > 0;
}

/* A stand-alone VAE has no prefix, and often carries its training losses and EMA too. */
static const char *inner_name(const Entry *entry, bool stand_alone)
{
    static const char *const roots[] = {"encoder.", "decoder.", "quant_conv.", "post_quant_conv.", NULL};
    if (entry->part == PART_SCALE)
        return NULL;
    if (!stand_alone)
        return name_within_vae(entry->key);
    return starts_with_any(entry->key, roots) ? entry->key : NULL;
}

static bool check_vae_file(const Merger *merger, const Model *model, Error *error)
{
    bool stand_alone = !has_vae(model), found = false;
    for (size_t i = 0; i < model->count; i++) {
        const char *name = inner_name(&model->entries[i], stand_alone);
        if (name && (starts_with(name, "decoder.up_blocks.") || starts_with(name, "encoder.down_blocks.")))
            return fail(error, "--vae: %s has diffusers' tensor names; use the VAE's single-file version",
                        model->file.path);
        found |= name != NULL;
    }
    Family family = merger->plan->blocks.family;
    if (model->kind == KIND_CHECKPOINT && !(model->families & family_traits[family].latents))
        lines_add(&merger->plan->warnings, "--vae: %s is %s, whose VAE decodes other latents than %s's",
                  path_name(model->file.path), family_label(family_first(model->families)),
                  family_label(family));
    return found || fail(error, "--vae: %s holds no VAE", model->file.path);
}

bool merger_choose_vae(Merger *merger, Error *error)
{
    const Choice *choice = settings_choice(merger->settings, "vae");
    if (!choice) {
        merger->vae = plan_open_input(merger->plan, settings_text(merger->settings, "vae"), "vae", error);
        return merger->vae && model_check_readable(merger->vae, error)
                   ? check_vae_file(merger, merger->vae, error)
                   : fail_within(error, "--vae");
    }
    if (merger->count == 1)
        return true;
    if (strcmp(choice->name, "blend") == 0) {
        if (!blocks_have_base(merger->plan->blocks.family) && has_vae(merger->models[0]))
            merger->vae = merger->models[0];
        return true;
    }
    merger->vae = merger->models[strcmp(choice->name, "b") == 0];
    return has_vae(merger->vae) ||
           fail(error, "--vae %s: %s holds no VAE", choice->name, merger->vae->file.path);
}

/* What stands before the VAE's own names in a model, or NULL if it has no VAE. */
static const char *find_prefix(const Model *model, Arena *arena)
{
    for (const Entry *entry = model->entries; entry < model->entries + model->count; entry++)
        if (entry->part == PART_VAE)
            return arena_printf(arena, "%.*s", (int)(name_within_vae(entry->key) - entry->key), entry->key);
    return NULL;
}

static bool take_tensor(Merger *merger, const Entry *entry, const char *key, bool *replaced, Error *error)
{
    const Model *a = merger->models[0];
    const Entry *own = model_find(a, key);
    if (own && !tensor_same_shape(own->tensor, entry->tensor))
        return fail(error, "--vae: different shapes: %s in %s, %s in %s, for %.200s",
                    tensor_shape_label(own->tensor).text, path_name(a->file.path),
                    tensor_shape_label(entry->tensor).text, path_name(merger->vae->file.path), key);
    if (own)
        replaced[own - a->entries] = true;
    merger->gained_parts |= !own;
    merger->plan->fates[FATE_REPLACED][PART_VAE]++;
    return merger_add_copy(
        merger, key, merger->vae, entry,
        own ? model_kept_dtype(a, own->tensor) : model_kept_dtype(merger->vae, entry->tensor), error);
}

static bool take_from_other(Merger *merger, bool *replaced, Error *error)
{
    Arena *arena = &merger->plan->stream.arena;
    const Model *a = merger->models[0];
    const char *prefix =
        has_vae(a) ? find_prefix(a, arena) : family_traits[merger->plan->blocks.family].vae_prefix;
    bool stand_alone = !has_vae(merger->vae);
    for (size_t i = 0; i < merger->vae->count; i++) {
        const Entry *entry = &merger->vae->entries[i];
        const char *name = inner_name(entry, stand_alone);
        if (!name)
            continue;
        const char *key = prefix ? arena_printf(arena, "%s%s", prefix, name) : NULL;
        if (!(key ? take_tensor(merger, entry, key, replaced, error) : fail_memory(error)))
            return false;
    }
    return true;
}

bool merger_add_vae(Merger *merger, Error *error)
{
    const Model *a = merger->models[0];
    if (!merger->vae)
        return true;
    bool *replaced = arena_alloc(&merger->plan->stream.arena, a->count, sizeof *replaced);
    if (!replaced)
        return fail_memory(error);
    if (merger->vae != a && !take_from_other(merger, replaced, error))
        return false;

    size_t kept = 0;
    for (size_t i = 0; i < a->count; i++) {
        const Entry *entry = &a->entries[i];
        if (entry->part != PART_VAE || replaced[i])
            continue;
        kept++;
        if (!merger_add_copy(merger, entry->key, a, entry, model_kept_dtype(a, entry->tensor), error))
            return false;
    }
    merger->plan->fates[FATE_KEPT][PART_VAE] += kept;
    if (merger->vae == a || kept == 0)
        return true;
    if (kept == model_count_part(a, PART_VAE))
        return fail(error, "--vae: no tensor of %s matches A's VAE", merger->vae->file.path);
    lines_add(&merger->plan->warnings, "--vae: %s lacks %zu of the VAE's tensors, which stay A's",
              path_name(merger->vae->file.path), kept);
    return true;
}
