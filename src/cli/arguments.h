/* Command-line words to settings, and --help, both from option tables. */
#pragma once

#include "ops/settings.h"

/* Takes --name VALUE, --name=VALUE, -n VALUE and -nVALUE among operands, up to "--". `words` ends with NULL.
 * Stops at --help. Abbreviations are not accepted, since a later option could make one ambiguous. */
bool arguments_parse(char **words, Settings *settings, bool *help, Error *error);

void arguments_print_help(const Option *const *tables);
