/* YAML read into a cJSON tree, with plain scalars typed as PyYAML's safe loader types them. */
#pragma once

#include "base/json.h"

/* Numbers become raw items, which keep their spelling. Aliases count against `max_values` each time they are
 * used. A key that is given twice is kept twice. `anchored`, which may be NULL, gets the keys at the top that
 * hold something that an alias uses. */
cJSON *yaml_to_json(const char *text, size_t max_values, Lines *anchored, Error *error);
