#include "ops/rewrite/arrange.h"

#include "base/json.h"
#include "base/path.h"
#include "format/hashes.h"
#include "format/metadata.h"
#include "model/lora/keys.h"
#include "ops/operation.h"
#include "ops/rewrite/gather.h"

#include <stdlib.h>
#include <string.h>

static bool share_family(Stack *stack, Plan *plan, Error *error)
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
    Family family = shared & FAMILY_BIT(first->family) ? first->family : family_first(shared);
    for (Stacked *stacked = stack->items; stacked < stack->items + stack->count; stacked++) {
        if (!(stacked->lora = lora_in_family(stacked->lora, family, &plan->stream.arena)))
            return fail_memory(error);
        if (stacked->lora->blocks.count > plan->blocks.count)
            plan->blocks = stacked->lora->blocks;
    }
    return true;
}

bool arrange_open(Arrangement *arrangement, const Settings *settings, Plan *plan, Error *error)
{
    Stack *stack = &arrangement->stack;
    if (option_find(settings->tables, "rank"))
        arrangement->ranks = ranks_from_settings(settings);
    if (option_find(settings->tables, "strength"))
        return stack_open(stack, settings, plan, 1, error) && share_family(stack, plan, error) &&
               stack_weigh(stack, settings, plan, error);
    const Model *model = plan_open_input(plan, settings->operands.items[0], NULL, error);
    Stacked only = {model ? model_as_lora(model, error) : NULL, 1, 1, NULL};
    *stack = (Stack){arena_copy(&plan->stream.arena, &only, sizeof only), 1};
    return only.lora && (stack->items || fail_memory(error)) && share_family(stack, plan, error);
}

static bool cut_stack(Cutter *cutter, const Stack *stack, const Settings *settings, Plan *plan, Error *error)
{
    const Model *base = NULL;
    if (settings_given(settings, "base") && !(base = match_open_base(settings, plan, error)))
        return false;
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

static bool is_copied_whole(const Manuscript *manuscript, const LoraModule *module)
{
    bool copied = false;
    for (const Draft *draft = manuscript->drafts; !copied && draft < manuscript->drafts + manuscript->count;
         draft++)
        copied = draft->form == FORM_VERBATIM && draft->weight.first->module == module;
    return copied;
}

static bool is_loose(const Manuscript *manuscript, LoraMember member)
{
    return !member.module || (member.role == ROLE_OTHER && lora_is_understood(member.module) &&
                              !is_copied_whole(manuscript, member.module));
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
        for (const Tensor *tensor = lora->file->tensors; tensor < lora->file->tensors + lora->file->count;
             tensor++) {
            size_t earlier = 0;
            if (!is_loose(manuscript, lora->members[tensor - lora->file->tensors]) ||
                ends_with(tensor->name, ".alpha"))
                continue;
            while (earlier < i && !tensor_file_find(stack->items[earlier].lora->file, tensor->name))
                earlier++;
            repeated += earlier < i;
            if (earlier == i)
                manuscript->loose[manuscript->loose_count++] =
                    (Loose){lora->file, tensor, output_dtype_of_setting(settings, tensor->dtype)};
        }
    }

    if (repeated)
        lines_add(&plan->warnings,
                  "%zu tensor%s outside the modules, such as embeddings, are in several inputs; the first of "
                  "each is kept",
                  repeated, PLURAL(repeated));
    return true;
}

/* What described the input's modules must not be taken for a description of the output's. */
static bool add_sink(const Manuscript *manuscript, const Lora *first, const Settings *settings, Plan *plan,
                     Error *error)
{
    const char *path = settings_text(settings, "output");
    if (!stream_add_sink(&plan->stream, path, metadata_inherit(first->file->metadata), error))
        return false;
    Sink *sink = plan->stream.sinks;
    for (const char *const *key = LIST(PEFT_METADATA_KEY, PEFT_CONFIG_KEY, "unet", "text_encoder", "*:rank");
         *key; key++)
        metadata_drop(sink->metadata, *key);
    bool plain = true, was_plain = true, config_applies = peft_names_file(path);
    for (const Draft *draft = manuscript->drafts; draft < manuscript->drafts + manuscript->count; draft++) {
        plain &= draft->form != FORM_VERBATIM && !draft->magnitude;
        config_applies |= first->peft_settings && !lora_name_is_flat(draft->name) && !draft->has_alpha &&
                          first->family == FAMILY_UNKNOWN;
    }
    for (size_t i = 0; i < first->count; i++)
        was_plain &= first->modules[i].type == LORA_PLAIN && !lora_needs_base(&first->modules[i]);
    if (plain && !was_plain)
        metadata_drop(sink->metadata, "ss_network_args");
    if (config_applies)
        lines_add(&plan->warnings,
                  "alpha is folded into the output, so the input's " PEFT_CONFIG_NAME " does not fit it");
    return ((!plain || was_plain || metadata_set(sink->metadata, "ss_network_module", "networks.lora")) &&
            (!config_applies || metadata_set(sink->essential, PEFT_CONFIG_KEY, "{}"))) ||
           fail_memory(error);
}

bool arrange_write(const Arrangement *arrangement, const Settings *settings, Plan *plan, Error *error)
{
    const Stack *stack = &arrangement->stack;
    const Lora *first = stack->items[0].lora;
    Naming naming = naming_standard(arrangement->naming ? *arrangement->naming : NAMING_KOHYA, first->family);
    bool keeps_names = !arrangement->naming && naming_learn(first, &naming);
    if (!arrangement->naming && !keeps_names && first->family != FAMILY_UNKNOWN)
        lines_add(&plan->warnings, "%s's names need their own settings or ranks, so the output has %s's",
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
    bool ok = cut_stack(&cutter, stack, settings, plan, error) &&
              gather_drafts(&how, cutter.pieces, cutter.count, &manuscript, error) &&
              (add_loose(&manuscript, stack, settings, plan) || fail_memory(error)) &&
              add_sink(&manuscript, first, settings, plan, error) &&
              writer_plan(&manuscript, &arrangement->ranks, settings, plan, error);
    free(cutter.pieces);
    return ok;
}
