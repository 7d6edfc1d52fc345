#include "ops/rewrite/arrange.h"

#include "base/json.h"
#include "base/path.h"
#include "format/hashes.h"
#include "ops/input.h"
#include "ops/operation.h"
#include "ops/rewrite/gather.h"
#include "ops/rewrite/inherit.h"

#include <stdlib.h>
#include <string.h>

static bool share_family(Stack *stack, const Model *base, Plan *plan, Error *error)
{
    const Lora *first = stack->items[0].lora;
    FamilySet shared = first->possible;
    for (size_t i = 1; i < stack->count; i++) {
        const Lora *lora = stack->items[i].lora;
        if (!(shared & lora->possible))
            return fail(
                error, "no match between %s (%s LoRA) and %s (%s LoRA): the families differ",
                first->file->path,
                family_label(shared & FAMILY_BIT(first->family) ? first->family : family_first(shared)),
                lora->file->path, family_label(lora->family));
        shared &= lora->possible;
    }
    if (base && shared & base->families)
        shared &= base->families;
    Family family = shared & FAMILY_BIT(first->family) ? first->family : family_first(shared);
    for (Stacked *stacked = stack->items; stacked < stack->items + stack->count; stacked++) {
        if (!(stacked->lora = lora_in_family(stacked->lora, family, &plan->stream.arena)))
            return fail_memory(error);
        if (stacked->lora->blocks.count > plan->blocks.count)
            plan->blocks = stacked->lora->blocks;
    }
    return true;
}

static bool open_one(Stack *stack, const Settings *settings, Plan *plan, Error *error)
{
    Stacked only = {input_open_lora(plan, settings->operands.items[0], NULL, error), 1, 1, NULL};
    *stack = (Stack){arena_copy(&plan->stream.arena, &only, sizeof only), 1};
    return only.lora && (stack->items || fail_memory(error));
}

static bool open_inputs(const Arrangement *arrangement, Stack *stack, const Model **base,
                        const Settings *settings, Plan *plan, Error *error)
{
    return (arrangement->stacked ? stack_open(stack, settings, plan, 1, error)
                                 : open_one(stack, settings, plan, error)) &&
           (!settings_given(settings, "base") || (*base = match_open_base(settings, plan, error))) &&
           share_family(stack, *base, plan, error) &&
           (!arrangement->stacked || stack_weigh(stack, settings, plan, error));
}

static bool cut_stack(Cutter *cutter, const Stack *stack, const Model *base, Plan *plan, Error *error)
{
    for (const Stacked *stacked = stack->items; stacked < stack->items + stack->count; stacked++) {
        const Lora *lora = stacked->lora;
        Matching matching;
        if (base && !match_lora(&matching, base, lora, plan, error))
            return false;
        for (size_t i = 0; i < lora->count; i++) {
            const LoraModule *module = &lora->modules[i];
            double factor = stacked->weights
                                ? stack_factor(stacked, plan, stack_block(plan, lora, module), module->part)
                                : 1;
            if (factor != 0 && !cutter_add(cutter, lora, base ? &matching : NULL, i, factor, error))
                return false;
        }
        if (stacked->weights)
            lines_add(&plan->notes, "%-8s %s at %g", "joins", path_name(lora->file->path), stacked->strength);
    }
    return cutter->count ||
           fail(error, "--strength and --blocks give every module 0, so nothing would be left");
}

/* For each of the LoRA's modules, whether a draft copies all its tensors. NULL when memory runs out. */
static const bool *find_verbatim(const Manuscript *manuscript, const Lora *lora, Arena *arena)
{
    bool *verbatim = arena_alloc(arena, lora->count, sizeof *verbatim);
    for (size_t i = 0; verbatim && i < manuscript->count; i++) {
        const Draft *draft = &manuscript->drafts[i];
        if (draft->form == FORM_VERBATIM && draft->members == lora->members)
            verbatim[draft->weight.first->module - lora->modules] = true;
    }
    return verbatim;
}

static bool is_loose(const Lora *lora, const Tensor *tensor, const bool *verbatim)
{
    LoraMember member = lora->members[tensor - lora->file->tensors];
    return !member.module || (member.role == ROLE_OTHER && lora_is_understood(member.module) &&
                              !verbatim[member.module - lora->modules]);
}

static bool add_loose(Manuscript *manuscript, const Stack *stack, const Settings *settings, Plan *plan)
{
    size_t room = 0, repeated = 0;
    for (size_t i = 0; i < stack->count; i++)
        room += stack->items[i].lora->file->count;
    if (!(manuscript->loose = arena_alloc(&plan->stream.arena, room, sizeof(Loose))))
        return false;
    for (size_t i = 0; i < stack->count; i++) {
        const Lora *lora = stack->items[i].lora;
        const bool *verbatim = find_verbatim(manuscript, lora, &plan->stream.arena);
        if (!verbatim)
            return false;
        for (const Tensor *tensor = lora->file->tensors; tensor < lora->file->tensors + lora->file->count;
             tensor++) {
            size_t earlier = 0;
            if (!is_loose(lora, tensor, verbatim))
                continue;
            if (tensor->elements == 1 && ends_with(tensor->name, ".alpha")) {
                plan->fates[FATE_LEFT_OUT][PART_OTHER]++; /* of a module that is not there */
                continue;
            }
            while (earlier < i && !tensor_file_find(stack->items[earlier].lora->file, tensor->name))
                earlier++;
            repeated += earlier < i;
            if (earlier == i)
                manuscript->loose[manuscript->loose_count++] =
                    (Loose){lora->file, tensor, output_dtype_of_setting(settings, tensor->dtype)};
        }
    }

    if (repeated)
        lines_add(
            &plan->warnings,
            "of embeddings and other tensors that several inputs have, the first is kept, and %zu left out",
            repeated);
    return true;
}

bool arrange(const Arrangement *arrangement, const Settings *settings, Plan *plan, Error *error)
{
    Stack *stack = &(Stack){0};
    const Model *base = NULL;
    if (!open_inputs(arrangement, stack, &base, settings, plan, error))
        return false;
    const Lora *first = stack->items[0].lora;
    Naming naming = naming_standard(arrangement->naming ? *arrangement->naming : NAMING_KOHYA, first->family);
    bool keeps_names = !arrangement->naming && naming_learn(first, &naming);
    if (!arrangement->naming && !keeps_names && first->family != FAMILY_UNKNOWN)
        lines_add(&plan->warnings,
                  "the %s naming needs its own settings or ranks, so the output has the %s naming",
                  first->naming, naming_label(naming.kind));
    Cutter cutter = {keeps_names && stack->count == 1 ? NULL : &naming, arrangement->naming != NULL,
                     &plan->stream.arena, NULL, 0};
    Manuscript manuscript = {.modelspec_hash = json_get(first->file->metadata, MODELSPEC_HASH_KEY)};
    Gathering how = {&naming,
                     first,
                     keeps_names,
                     .keeps_types = arrangement->naming && naming.kind != NAMING_DIFFUSERS,
                     .cuts = ranks_limit_any(&arrangement->ranks),
                     settings,
                     plan};
    bool ok = cut_stack(&cutter, stack, base, plan, error) &&
              gather_drafts(&how, cutter.pieces, cutter.count, &manuscript, error) &&
              (add_loose(&manuscript, stack, settings, plan) || fail_memory(error)) &&
              inherit_sink(&manuscript, stack, settings, plan, error) &&
              writer_plan(&manuscript, &arrangement->ranks, settings, plan, error);
    free(cutter.pieces);
    return ok;
}
