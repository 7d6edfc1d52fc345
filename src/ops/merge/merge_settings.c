/* From a merge's options to the alpha and beta of each tensor. */
#include "ops/merge/merge_settings.h"

#include "base/random.h"
#include "base/text.h"
#include "ops/rule_option.h"

#include <string.h>

static bool check_weights(const MergeSettings *merge, const Blocks *blocks, Error *error)
{
    for (int block = 0; block < blocks->count; block++) {
        const char *name = blocks->items[block].name;
        if (!method_check(merge->method, merge->alpha[block], merge->beta[block], name, error))
            return false;
        for (const Rule *rule = merge->rules.items; rule < merge->rules.items + merge->rules.count; rule++)
            if (rule_covers(rule, block) &&
                !method_check(merge->method, rule->value, merge->beta[block], name, error))
                return fail_within(error, "--rule");
    }
    return true;
}

bool merge_settings_init(MergeSettings *merge, const Settings *settings, const Blocks *blocks,
                         const double *alpha, const double *beta, Error *error)
{
    const Choice *vae = settings_choice(settings, "vae");
    *merge = (MergeSettings){
        .method = (const Method *)settings_choice(settings, "method"),
        .seed = option_find(settings->tables, "seed") ? (uint64_t)settings_integer(settings, "seed") : 0,
        .vae = !vae                              ? VAE_FROM_ELSEWHERE
               : strcmp(vae->name, "blend") == 0 ? VAE_BLENDED
                                                 : *vae->name - 'a',
        .clip = settings_given(settings, "clip")};
    memcpy(merge->alpha, alpha, (size_t)blocks->count * sizeof *alpha);
    if (merge->method->uses_beta)
        memcpy(merge->beta, beta, (size_t)blocks->count * sizeof *beta);
    return rules_from_settings(&merge->rules, settings, blocks, error) && check_weights(merge, blocks, error);
}

RuledNames merge_ruled_names(const MergeSettings *merge, const ModelTensor *entry)
{
    if (!entry->stored_name || merge->rule_names == RULES_SEE_KEYS)
        return (RuledNames){{entry->key}};
    return (RuledNames){{entry->stored_name, merge->rule_names == RULES_SEE_BOTH ? entry->key : NULL}};
}

static void note_names(const MergeSettings *merge, const Model *model, RuleUses *uses)
{
    for (const ModelTensor *entry = model->entries; entry < model->entries + model->count; entry++) {
        size_t count;
        const Piece *pieces = spelling_pieces(&model->spelling, entry->key, &count);
        for (size_t i = 0; i < MAX(count, 1); i++) {
            ModelTensor part = {entry->key, .stored_name = pieces ? pieces[i].name : NULL};
            rules_note_names(&merge->rules, merge_ruled_names(merge, &part).items, uses);
        }
    }
}

/* A text such as "proj" means other layers in each naming, so the second is asked only if the first lacks one
 * of the texts. A folder's first is the native one, since it is also that of the file which it becomes. */
void merge_settings_read_names(MergeSettings *merge, const Model *model, RuleUses *uses)
{
    if (!merge->rules.count)
        return;
    merge->rule_names = model->spelling.from_folder ? RULES_SEE_KEYS : RULES_SEE_STORED_NAMES;
    note_names(merge, model, uses);
    for (int i = 0; i < merge->rules.count && merge->rule_names != RULES_SEE_BOTH; i++) {
        if (rule_unseen_word(&merge->rules, i, uses)) {
            merge->rule_names = RULES_SEE_BOTH;
            note_names(merge, model, uses);
        }
    }
}

MethodArgs merge_method_args(const MergeSettings *merge, const ModelTensor *entry, int block, uint64_t count)
{
    int rule = rules_find(&merge->rules, block, merge_ruled_names(merge, entry).items);
    MethodArgs args = {.alpha = rule == NO_RULE ? merge->alpha[block] : merge->rules.items[rule].value,
                       .beta = merge->beta[block],
                       .count = count,
                       .rows = entry->tensor->rank ? entry->tensor->shape[0] : 0,
                       .key = merge->method->node_type ? random_key(merge->seed, entry->key) : 0};
    return args;
}

bool merge_shares(const MergeSettings *merge, const ModelTensor *entry, int block, Blend *shares)
{
    MethodArgs args = merge_method_args(merge, entry, block, entry->tensor->elements);
    bool linear = method_blend(merge->method, &args, shares);
    if (!linear)
        *shares = merge->method->shares(args.alpha, args.beta);
    return linear;
}
