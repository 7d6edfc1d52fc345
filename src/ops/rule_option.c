/* Reading --rule, and reporting what each rule decided. */
#include "ops/rule_option.h"

bool rule_option_check(const char *text, Error *error)
{
    Rules rules = {0};
    return rules_add(&rules, text, NULL, error);
}

bool rules_from_settings(Rules *rules, const Settings *settings, const Blocks *blocks, Error *error)
{
    const char *text;
    for (size_t i = 0; (text = settings_nth(settings, "rule", i)); i++)
        if (!rules_add(rules, text, blocks, error))
            return fail_within(error, "--rule");
    return true;
}

bool rules_report(const Rules *rules, const RuleUses *uses, const char *thing, Step *step, Error *error)
{
    for (int i = 0; i < rules->count; i++) {
        const char *text = rule_text(rules, i);
        if (!step_check_weight(step, "rule", text, rules->items[i].value, error))
            return false;
        const char *unseen = uses->matched[i] ? rule_unseen_word(rules, i, uses) : NULL;
        if (unseen && !step_refuse(step, ALLOW_UNUSED, error,
                                   "--rule %.200s: no %s has \"%.80s\" in its name; check its spelling", text,
                                   thing, unseen))
            return false;
        if (uses->decided[i])
            lines_add(&step->notes, "%-8s %zu %s%s by %.200s", "ruled", uses->decided[i], thing,
                      PLURAL(uses->decided[i]), text);
        else if (uses->matched[i])
            lines_add(&step->warnings, "--rule %.200s decides nothing: later rules take all its %ss", text,
                      thing);
        else if (!step_refuse(step, ALLOW_UNUSED, error,
                              "--rule %.200s matches no %s; check its blocks and spelling", text, thing))
            return false;
    }
    return true;
}
