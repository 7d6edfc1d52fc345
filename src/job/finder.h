/* Finds a recipe's inputs: beside it, in the current folder, or anywhere below the model folders. */
#pragma once

#include "base/arena.h"
#include "base/error.h"
#include "base/lines.h"

#include <stdint.h>

typedef struct {
    const char *recipe_path;
    const Lines *folders; /* a file stands for itself and its neighbours */
    bool lenient;         /* an input that is not found is a warning, and gets an empty path */
    Lines *warnings;

    bool listed;
    Lines files;
    Arena arena;
} Finder;

typedef struct {
    const char *name;
    uint64_t size;
    const char *fingerprint; /* NULL if only the name is known, which may then lack its extension */
    const char *sample;      /* may be NULL too */
} Wanted;

/* The file with that content under any name, or else with a warning one of that name. It lives as long as the
 * finder. */
const char *finder_find(Finder *finder, Wanted wanted, Error *error);
/* The one LoRA of that name, with or without its extension and in any letter case. */
const char *finder_find_lora(Finder *finder, const char *name, Error *error);

void finder_free(Finder *finder);
