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

void rules_report(const Rules *rules, const size_t *uses, const char *thing, Plan *plan)
{
    for (int i = 0; i < rules->count; i++) {
        if (uses[i])
            lines_add(&plan->notes, "%-8s %zu %s%s by %.200s", "ruled", uses[i], thing, PLURAL(uses[i]),
                      rule_text(rules, i));
        else
            lines_add(&plan->warnings, "--rule %.200s matches no %s, or a later rule takes them all",
                      rule_text(rules, i), thing);
    }
}
