/* What the workbench has read of the files that steps name, so that drawing never waits for a disk. */
#pragma once

#include "ui/core/block_map.h"

typedef struct {
    char *path; /* absolute */
    FamilySet families;
    Label type; /* in which most of it is stored */
    uint64_t size;
    bool is_lora, is_recipe;
    BlockMap *maps; /* one for each of its families */
} KnownModel;

/* A zeroed KnownModels is empty. */
typedef struct {
    KnownModel *items;
    size_t count;
} KnownModels;

/* Reads the header of a model, or those behind a recipe file, on any thread. What it returns is valid until
 * the next is added. */
const KnownModel *known_models_read(KnownModels *known, const char *path, Error *error);

const BlockMap *known_model_map(const KnownModel *model, Family family);

/* NULL if that path has not been read. */
const KnownModel *known_models_find(const KnownModels *known, const char *path);

/* Empties `fresh`, whose entries replace those of the same paths. */
void known_models_take(KnownModels *known, KnownModels *fresh);

void known_models_free(KnownModels *known);
