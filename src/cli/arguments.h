/* Command-line words to settings, and --help, both from option tables. */
#pragma once

#include "ops/settings.h"

/* Takes --name VALUE, --name=VALUE, -n VALUE and -nVALUE among operands, up to "--". `words` ends with NULL.
 * Stops at --help. Abbreviations are not accepted, since a later option could make one ambiguous. */
bool arguments_parse(char **words, Settings *settings, bool *help, Error *error);

/* "-" and negative numbers are operands. */
bool arguments_is_option(const char *word);

/* Finds such a word's option, and the value if the word holds that too. */
const Option *arguments_identify(const Option *const *tables, const char *word, const char **value);

void arguments_print_help(const Option *const *tables);
