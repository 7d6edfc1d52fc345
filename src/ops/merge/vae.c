#include "ops/merge/vae.h"

#include "base/path.h"
#include "base/text.h"
#include "family/training_metadata.h"
#include "ops/copy.h"

#include <inttypes.h>
#include <string.h>

static bool has_vae(const Model *model)
{
    return model_count_part(model, PART_VAE) > 0;
}

/* A stand-alone VAE has no prefix, and often carries its training losses and EMA too. */
static const char *inner_name(const Model *model, const ModelTensor *entry, bool stand_alone)
{
    static const char *const roots[] = {"encoder.", "decoder.", "quant_conv.", "post_quant_conv.", NULL};
    if (!stand_alone)
        return name_within_vae(entry->key);
    const Component *known = model->spelling.count ? model->spelling.networks->component : NULL;
    return starts_with_any(entry->key, roots) ||
                   (known && known->part == PART_VAE && name_to_key(known, entry->key, 0, &(MappedName){0}))
               ? entry->key
               : NULL;
}

/* Also true for a family that does not describe its VAE. */
static bool is_laid_out_for(const Model *vae, Family family)
{
    const FamilyTraits *traits = family_traits(family);
    bool described = false;
    for (const Component *own = traits->components; own < traits->components + traits->component_count;
         own++) {
        bool fits = own->part == PART_VAE;
        described |= fits;
        for (const ModelTensor *entry = vae->entries; fits && entry < vae->entries + vae->count; entry++)
            fits = !inner_name(vae, entry, true) || name_to_key(own, entry->key, 0, &(MappedName){0});
        if (fits)
            return true;
    }
    return !described;
}

/* 0 if neither the family nor the model tells. */
static uint64_t latent_channels(const Model *model, Family family)
{
    const FamilyTraits *traits = family_traits(family);
    const ModelTensor *last = traits->latent_layer ? model_find(model, traits->latent_layer) : NULL;
    return last && last->tensor->rank ? last->tensor->shape[0] / traits->rows_per_channel
                                      : traits->latent_channels;
}

/* SD1's and SDXL's VAEs have the same tensors, as have SD3's and Flux's, so a stand-alone one is known only
 * by its metadata and its channels. */
static bool check_latents(Step *step, const Model *vae, Error *error)
{
    Family family = step->blocks.family, declared = metadata_declared_family(vae->file.metadata);
    FamilySet families = vae->kind == KIND_CHECKPOINT                             ? vae->families
                         : declared != FAMILY_UNKNOWN && family != FAMILY_UNKNOWN ? FAMILY_BIT(declared)
                                                                                  : ~(FamilySet)0;
    if (!(families & family_traits(family)->latents))
        return step_refuse(
            step, ALLOW_MISMATCH, error,
            "the VAE of %s is for %s, and would decode %s's latents to noise; choose one for %s",
            path_name(vae->file.path), family_label(family_first(families)), family_label(family),
            family_label(family));
    if (has_vae(step->inputs->model))
        return true; /* a VAE that replaces another is held against that one's shapes */
    if (!has_vae(vae) && vae->spelling.count && !is_laid_out_for(vae, family))
        return step_refuse(step, ALLOW_MISMATCH, error,
                           "%s has other layers than the VAE of %s; choose one for %s",
                           path_name(vae->file.path), family_label(family), family_label(family));
    const ModelTensor *first = model_find(vae, "decoder.conv_in.weight");
    first = first ? first : model_find(vae, "decoder.conv1.weight");
    uint64_t channels = latent_channels(step->inputs->model, family);
    if (!first || first->tensor->rank < 4 || !channels || first->tensor->shape[1] == channels)
        return true;
    return step_refuse(step, ALLOW_MISMATCH, error,
                       "%s decodes latents of %" PRIu64 " channels, but this %s model's have %" PRIu64
                       "; choose its own VAE",
                       path_name(vae->file.path), first->tensor->shape[1], family_label(family), channels);
}

static bool check_vae_file(Step *step, const Model *model, Error *error)
{
    bool stand_alone = !has_vae(model), found = false;
    for (size_t i = 0; i < model->count; i++) {
        const char *name = inner_name(model, &model->entries[i], stand_alone);
        if (name && !model->spelling.count &&
            starts_with_any(name, LIST("decoder.up_blocks.", "encoder.down_blocks.")))
            return fail(
                error,
                "%s has diffusers' names of a VAE that no family describes; use its single-file version",
                model->file.path);
        found |= name != NULL;
    }
    return (found || fail(error, "%s holds no VAE", model->file.path)) && check_latents(step, model, error);
}

bool vae_choose(Step *step, const Model **vae, Error *error)
{
    const Choice *choice = settings_choice(&step->settings, "vae");
    *vae = step_input(step, "vae", 0);
    if (*vae)
        return (model_check_readable(*vae, error) && check_vae_file(step, *vae, error)) ||
               fail_within(error, "--vae");
    if (strcmp(choice->name, "keep") == 0)
        return true;
    if (strcmp(choice->name, "blend") == 0) {
        if (!blocks_have_base(blocks_source(&step->blocks)) && has_vae(step->inputs->model))
            *vae = step->inputs->model;
        return true;
    }
    *vae = step_input(step, NULL, strcmp(choice->name, "b") == 0);
    return has_vae(*vae) || fail(error, "--vae %s: %s holds no VAE", choice->name, (*vae)->file.path);
}

/* What stands before the VAE's own names in a model, or NULL if it has no VAE. */
static const char *find_prefix(const Model *model, Arena *arena)
{
    for (const ModelTensor *entry = model->entries; entry < model->entries + model->count; entry++)
        if (entry->part == PART_VAE)
            return arena_printf(arena, "%.*s", (int)(name_within_vae(entry->key) - entry->key), entry->key);
    return NULL;
}

static bool take_tensor(Step *step, const Model *vae, const ModelTensor *entry, const char *key,
                        bool *replaced, Error *error)
{
    const Model *a = step->inputs->model;
    const ModelTensor *own = model_find(a, key);
    if (own && !tensor_same_shape(own->tensor, entry->tensor))
        return fail(error,
                    "--vae: different shapes: %s in %s, %s in %s, for %.200s; is it another family's VAE?",
                    tensor_shape_label(own->tensor).text, path_name(a->file.path),
                    tensor_shape_label(entry->tensor).text, path_name(vae->file.path), key);
    if (own)
        replaced[own - a->entries] = true;
    else
        spelling_add_network(&step->results[0]->model.spelling, NULL, key);
    step->actions[ACTION_REPLACED][PART_VAE]++;
    return copy_tensor_as(step, key, vae, entry, own ? own->tensor->dtype : entry->tensor->dtype, error);
}

static bool take_from_other(Step *step, const Model *vae, bool *replaced, Error *error)
{
    Arena *arena = step->arena;
    const Model *a = step->inputs->model;
    const char *prefix = has_vae(a) ? find_prefix(a, arena) : family_traits(step->blocks.family)->vae_prefix;

    bool stand_alone = !has_vae(vae);
    for (size_t i = 0; i < vae->count; i++) {
        const ModelTensor *entry = &vae->entries[i];
        const char *name = inner_name(vae, entry, stand_alone);
        if (!name)
            continue;
        if (!take_tensor(step, vae, entry, arena_printf(arena, "%s%s", prefix, name), replaced, error))
            return false;
    }
    return true;
}

bool vae_add(Step *step, const Model *vae, Error *error)
{
    const Model *a = step->inputs->model;
    if (!vae)
        return true;
    bool *replaced = arena_alloc(step->arena, a->count, sizeof *replaced);

    if (vae != a && !take_from_other(step, vae, replaced, error))
        return false;

    size_t kept = 0, needed = 0;
    for (size_t i = 0; i < a->count; i++) {
        const ModelTensor *entry = &a->entries[i];
        if (entry->part != PART_VAE || replaced[i])
            continue;
        kept++;
        needed += !name_is_optional(entry->key);
        if (!copy_tensor_as(step, entry->key, a, entry, entry->tensor->dtype, error))
            return false;
    }
    step->actions[ACTION_KEPT][PART_VAE] += kept;
    if (vae == a || needed == 0)
        return true;
    if (kept == model_count_part(a, PART_VAE))
        return fail(error, "--vae: no tensor of %s matches A's VAE", vae->file.path);
    return step_refuse(step, ALLOW_PARTIAL, error,
                       "--vae: %s lacks %zu of the VAE's tensors, which would stay A's; use a whole VAE",
                       path_name(vae->file.path), needed);
}
