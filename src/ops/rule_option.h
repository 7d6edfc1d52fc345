/* --rule, for the operations that have it. */
#pragma once

#include "ops/step.h"
#include "weights/rules.h"

bool rule_option_check(const char *text, Error *error);

#define RULE_OPTION(about)                                                                                   \
    {                                                                                                        \
        .name = "rule", .type = OPTION_TEXT, .flags = OPTION_STORED | OPTION_REPEATED, .value_name = "R",    \
        .help = (about), .check = rule_option_check                                                          \
    }

/* `rules` starts empty. */
bool rules_from_settings(Rules *rules, const Settings *settings, const Blocks *blocks, Error *error);

/* Says for how many `things` each rule decided, and refuses one that matches none. */
bool rules_report(const Rules *rules, const RuleUses *uses, const char *thing, Step *step, Error *error);
