/* The prefixes by which a module's name tells its network: those of the tools, and those that families add.
 */
#pragma once

#include "family/family.h"

typedef struct {
    const char *text;
    const char *tool; /* NULL for the empty prefix */
    Part part;        /* PART_OTHER if it stands for any network, or for a family's other one */
    int encoder;      /* how many of a family's text encoders usually come before the one that it means */

    size_t length;
    FamilySet families;               /* whose files list it */
    uint8_t components[MAX_FAMILIES]; /* for each family, a bit for each component that it may mean */
} LoraPrefix;

/* Never NULL: the last prefix is empty. `path` receives the rest of the name. */
const LoraPrefix *lora_prefix_find(const char *name, const char **path);

static inline bool lora_prefix_fits_denoiser(const LoraPrefix *prefix)
{
    return prefix->part == PART_DENOISER || (prefix->part == PART_OTHER && !prefix->families);
}
