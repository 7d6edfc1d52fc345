/* --rule, for the operations that have it. */
#pragma once

#include "model/rules.h"
#include "ops/plan.h"

bool rule_option_check(const char *text, Error *error);

#define RULE_OPTION(about)                                                                                   \
    {                                                                                                        \
        .name = "rule", .type = OPTION_TEXT, .flags = OPTION_STORED | OPTION_REPEATED, .value_name = "R",    \
        .help = (about), .check = rule_option_check                                                          \
    }

/* `rules` starts empty. */
bool rules_from_settings(Rules *rules, const Settings *settings, const Blocks *blocks, Error *error);

/* Says for how many `things` each rule decided, and warns of one that decided nothing. */
void rules_report(const Rules *rules, const size_t *uses, const char *thing, Plan *plan);
