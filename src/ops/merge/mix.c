#include "ops/merge/mix.h"

#include "base/random.h"
#include "base/text.h"
#include "ops/rule_option.h"

#include <string.h>

static bool check_weights(const Mix *mix, const Blocks *blocks, Error *error)
{
    for (int block = 0; block < blocks->count; block++) {
        const char *name = blocks->items[block].name;
        if (!method_check(mix->method, mix->alpha[block], mix->beta[block], name, error))
            return false;
        for (const Rule *rule = mix->rules.items; rule < mix->rules.items + mix->rules.count; rule++)
            if (rule_covers(rule, block) &&
                !method_check(mix->method, rule->value, mix->beta[block], name, error))
                return fail_within(error, "--rule");
    }
    return true;
}

bool mix_init(Mix *mix, const Settings *settings, const Blocks *blocks, const double *alpha,
              const double *beta, Error *error)
{
    const Choice *vae = settings_choice(settings, "vae");
    *mix = (Mix){.method = (const Method *)settings_choice(settings, "method"),
                 .seed =
                     option_find(settings->tables, "seed") ? (uint64_t)settings_integer(settings, "seed") : 0,
                 .vae = !vae                              ? VAE_FROM_ELSEWHERE
                        : strcmp(vae->name, "blend") == 0 ? VAE_BLENDED
                                                          : *vae->name - 'a',
                 .clip = settings_given(settings, "clip"),
                 .prune = settings_given(settings, "prune")};
    memcpy(mix->alpha, alpha, (size_t)blocks->count * sizeof *alpha);
    if (mix->method->uses_beta)
        memcpy(mix->beta, beta, (size_t)blocks->count * sizeof *beta);
    return rules_from_settings(&mix->rules, settings, blocks, error) && check_weights(mix, blocks, error);
}

Merging mix_merging(const Mix *mix, const Entry *entry, int block, const Source *sources, uint64_t count)
{
    int rule = rules_find(&mix->rules, block, LIST(entry->key));
    Merging merging = {.alpha = rule == NO_RULE ? mix->alpha[block] : mix->rules.items[rule].value,
                       .beta = mix->beta[block],
                       .count = count,
                       .rows = entry->tensor->rank ? entry->tensor->shape[0] : 0,
                       .key = mix->method->stage ? random_key(mix->seed, entry->key) : 0};
    for (int k = 0; k < mix->method->inputs; k++)
        merging.dtypes[k] = sources[k].dtype;
    return merging;
}

bool mix_same_in_block(const Mix *a, const Mix *b, int block)
{
    return a->method == b->method && a->alpha[block] == b->alpha[block] && a->beta[block] == b->beta[block] &&
           a->rules.digest == b->rules.digest && a->seed == b->seed && a->vae == b->vae &&
           a->clip == b->clip && a->prune == b->prune;
}
