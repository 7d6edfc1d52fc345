/* The evidence, from the strongest: --family, the model, and the LoRA itself. What is still open matters only
 * if the result depends on it. */
#include "ops/bake/family_choice.h"

#include "base/random.h"
#include "family/detect.h"
#include "model/schemes.h"
#include "ops/bake/binding.h"
#include "ops/bake/scaling.h"
#include "ops/rule_option.h"
#include "ops/step_blocks.h"

#include <stdlib.h>
#include <string.h>

static bool is_given(const Step *step, const char *option)
{
    return option_find(step->settings.tables, option) && settings_given(&step->settings, option);
}

const Lora *family_choice_open(Step *step, const char *option, size_t index, Error *error)
{
    const Lora *lora = step_lora(step, option, index, error);
    Family family;
    if (!lora || !is_given(step, "family"))
        return lora;
    if (!family_require(settings_text(&step->settings, "family"), &family, error))
        return NULL;
    const Lora *placed = lora_among(lora, FAMILY_BIT(family), step->arena);
    bool any = family == FAMILY_UNKNOWN;
    for (size_t i = 0; i < placed->count; i++)
        any |= placed->modules[i].target != NULL;
    if (!any)
        error_set(error, ERROR_FAILED, "--family: no module of %s names a layer of %s", lora->file->path,
                  family_label(family));
    return any ? placed : NULL;
}

/* Whether a LoRA that seemed to be for another family suits the model that it is now placed for, as Flux's do
 * Chroma: most of its modules have a layer there, and none contradicts it. */
static bool suits(const Lora *placed, const Model *model, Step *step)
{
    size_t matched[2] = {0}, count[2] = {0}; /* outside the denoiser, and in it */
    LoraBinding binding;
    binding_match(&binding, model, placed, step->arena);
    for (size_t i = 0; i < placed->count; i++) {
        const LoraModule *module = &placed->modules[i];
        const ModuleTarget *target = &binding.targets[i];
        bool denoiser = lora_prefix_fits_denoiser(placed->paths[i].prefix);
        if (module->target && family_excludes(placed->family, module->target) && !target->entry)
            return false;
        if (target->entry && !module->problem && lora_is_understood(module) &&
            !binding_delta(&binding, i, target, 1, &(ModuleDelta){0}, &(Error){0}))
            return false;
        count[denoiser]++;
        matched[denoiser] += module->target != NULL;
    }
    return count[1] ? 3 * matched[1] >= 2 * count[1] : matched[0] == count[0];
}

const Lora *family_choice_by_model(const Lora *lora, const Model *model, Step *step, Error *error)
{
    FamilySet shared = lora->possible & model->families;
    shared = shared ? shared : lora->fitting & model->families;
    if (shared)
        return lora_among(lora, shared, step->arena);
    if (model->families & ONLY_UNKNOWN)
        return lora;
    /* UNets of different families have the same names, and mostly the same shapes. */
    if (!is_given(step, "family") &&
        !(family_traits(lora->family)->is_unet && family_traits(family_first(model->families))->is_unet)) {
        const Lora *placed = lora_among(lora, model->families, step->arena);
        if (suits(placed, model, step))
            return placed;
    }
    if (lora->family == FAMILY_UNKNOWN)
        return lora;
    binding_refuse(lora, model, "the families differ", error);
    return NULL;
}

static uint64_t add_share(uint64_t digest, RowShare share)
{
    return random_bits(digest, (uint64_t)share.first << 16 | (uint64_t)share.count << 8 | share.total);
}

static bool shares_overlap(RowShare a, RowShare b)
{
    return a.first * b.total < (b.first + b.count) * a.total &&
           b.first * a.total < (a.first + a.count) * b.total;
}

/* Adds the names of the modules that a layer goes into, and how its rows move. */
static uint64_t add_names(uint64_t digest, const Naming *naming, const ModuleLayer *layer)
{
    Arrangement own = layer->arrangement;
    MappedName mapped;
    for (int nth = 0; layer->key && naming_module(naming, layer->key, nth, &mapped); nth++) {
        RowShare share = mapped.arrangement.of_native;
        if (!shares_overlap(own.of_native, share))
            continue;
        digest = random_bits(random_key(digest, mapped.name), layer->head_rows);
        if (memcmp(&own.of_native, &share, sizeof share) != 0)
            digest = add_share(add_share(digest, own.of_native), share);
        if (own.transform != mapped.arrangement.transform)
            digest = random_bits(digest, (uint64_t)own.transform << 8 | mapped.arrangement.transform);
    }
    return digest;
}

/* Adds each module's weight. False if --blocks or --rule are not written for the LoRA's family. */
static bool add_weights(uint64_t *digest, const Lora *lora, size_t index, Step *trial)
{
    Error ignored;
    Rules rules = {0};
    const double *weights =
        step_resolve_nth_weights(trial, "blocks", index, &trial->blocks, USE_LORA, &ignored);
    if (!weights ||
        (is_given(trial, "rule") && !rules_from_settings(&rules, &trial->settings, &trial->blocks, &ignored)))
        return false;
    for (size_t i = 0; i < lora->count; i++) {
        LoraModule module = lora->modules[i];
        module.block = stack_block(trial, lora, &module);
        *digest = random_key(*digest,
                             format_exact(scaling_factor(1, &trial->blocks, weights, &rules, &module)).text);
    }
    return true;
}

/* The blocks of the smallest model that all of them fit. */
static void share_blocks(const Stack *stack, Blocks *blocks, Arena *arena)
{
    size_t count = 0;
    *blocks = stack->items->lora->blocks;
    for (size_t i = 0; i < stack->count; i++) {
        count += stack->items[i].lora->count;
        if (stack->items[i].lora->blocks.count > blocks->count)
            *blocks = stack->items[i].lora->blocks;
    }
    if (stack->count == 1 || blocks->family == FAMILY_UNKNOWN)
        return;
    ModelTensor *entries = arena_alloc(arena, count, sizeof *entries), *next = entries;
    for (size_t i = 0; i < stack->count; i++)
        next = mempcpy(next, stack->items[i].lora->entries, stack->items[i].lora->count * sizeof *next);
    Blocks all;
    blocks_of_entries(&all, blocks->family, SIZE_USUAL, entries, count, NULL);
    if (all.count > blocks->count)
        *blocks = all;
}

static void place_stack(Stack *stack, FamilySet families, Step *step)
{
    for (size_t i = 0; i < stack->count; i++)
        stack->items[i].lora = lora_among(stack->items[i].lora, families, step->arena);
    share_blocks(stack, &step->blocks, step->arena);
    BlockScheme scheme = SCHEME_OWN;
    for (size_t i = 0; scheme == SCHEME_OWN && i < stack->count; i++)
        scheme = step_choose_lora_scheme(step, stack->items[i].lora);
    for (size_t i = 0; scheme != SCHEME_OWN && i < stack->count; i++) {
        const Lora *lora = stack->items[i].lora = lora_in_scheme(stack->items[i].lora, scheme, step->arena);
        if (i == 0 || lora->blocks.count > step->blocks.count)
            step->blocks = lora->blocks;
    }
}

/* A hash of all that the family decides about the result. False if the job cannot be meant for that family.
 */
static bool digest_result(const Stack *stack, Family family, OutputNames names, const Step *step,
                          uint64_t *digest)
{
    Arena arena = {0};
    Step trial = {.plan = step->plan, .settings = step->settings, .arena = &arena};
    Stack own = {arena_copy(&arena, stack->items, stack->count * sizeof(Stacked)), stack->count};
    place_stack(&own, FAMILY_BIT(family), &trial);
    Naming naming;
    if (names.naming)
        naming = naming_standard(*names.naming, family);
    else
        naming_learn(own.items->lora, own.count > 1, &naming);
    /* kohya names some UNets' layers by diffusers' paths, but loaders find the same layer under either. */
    naming.native |= naming.kind == NAMING_KOHYA && family_traits(family)->is_unet;
    bool ok = true, weighted = is_given(step, "blocks") || is_given(step, "rule");
    for (size_t i = 0; ok && i < own.count; i++) {
        const Lora *lora = own.items[i].lora;
        for (size_t module = 0; names.regroups && module < lora->count; module++) {
            const ModuleLayer *layer = &lora->modules[module].layer;
            do
                *digest = add_names(*digest, &naming, layer);
            while ((layer = layer->next));
        }
        ok = !weighted || add_weights(digest, lora, i, &trial);
    }
    free(trial.weights);
    lines_free(&trial.warnings);
    lines_free(&trial.notes);
    arena_free(&arena);
    return ok;
}

static bool ask_for_family(const Stack *stack, FamilySet families, Error *error)
{
    error_set(error, ERROR_FAILED, "%s could be for", stack->items->lora->file->path);
    for (FamilySet rest = families; rest; rest &= rest - 1)
        append(error->message, sizeof error->message, "%s %s",
               rest == families    ? ""
               : rest & (rest - 1) ? ","
                                   : " or",
               family_id(family_first(rest)));
    append(error->message, sizeof error->message,
           ", and the result depends on which; say so with --family, or name its model with --base");
    return false;
}

/* Leaves the families that the job can be meant for, if they all give one result. */
static bool check_agreement(const Stack *stack, FamilySet *families, OutputNames names, const Step *step,
                            Error *error)
{
    FamilySet meant = 0;
    uint64_t first = 0;
    bool differ = false;
    for (FamilySet rest = *families; rest; rest &= rest - 1) {
        uint64_t digest = 0;
        if (!digest_result(stack, family_first(rest), names, step, &digest))
            continue;
        first = meant ? first : digest;
        differ |= digest != first;
        meant |= FAMILY_BIT(family_first(rest));
    }
    *families = meant ? meant : *families;
    return !differ || ask_for_family(stack, meant, error);
}

static bool share_families(const Stack *stack, FamilySet *families, Error *error)
{
    const Lora *first = stack->items->lora;
    FamilySet possible = first->possible, fitting = first->fitting;
    for (size_t i = 1; i < stack->count; i++) {
        const Lora *lora = stack->items[i].lora;
        if (!(fitting & lora->fitting))
            return fail(
                error, "no match between %s (%s LoRA) and %s (%s LoRA): the families differ",
                first->file->path,
                family_label(fitting & FAMILY_BIT(first->family) ? first->family : family_first(fitting)),
                lora->file->path, family_label(lora->family));
        possible &= lora->possible;
        fitting &= lora->fitting;
    }
    *families = possible ? possible : fitting;
    return true;
}

bool family_choice_settle(Stack *stack, const Model *base, OutputNames names, Step *step, Error *error)
{
    for (size_t i = 0; base && i < stack->count; i++)
        if (!(stack->items[i].lora = family_choice_by_model(stack->items[i].lora, base, step, error)))
            return false;
    FamilySet families = 0;
    if (!share_families(stack, &families, error))
        return false;
    bool matters = names.regroups || is_given(step, "blocks") || is_given(step, "rule");
    if (matters && families & (families - 1) && !check_agreement(stack, &families, names, step, error))
        return false;
    place_stack(stack, families, step);
    return true;
}
