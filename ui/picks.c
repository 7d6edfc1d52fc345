#include "ui/picks.h"

#include "base/path.h"
#include "model/weight_list.h"

#include <stdlib.h>
#include <string.h>

bool pick_read(Pick *pick, const char *path, Error *error)
{
    *pick = (Pick){0};
    Model model;
    if (!model_open(&model, path, error))
        return false;
    *pick = (Pick){.families = model.families,
                   .dtype = model_main_dtype(&model),
                   .size = tensor_file_total_size(&model.file)};
    bool ok = (model.kind != KIND_LORA || fail(error, "%s: a LoRA, but a merge takes checkpoints", path)) &&
              ((pick->path = path_absolute(path)) || fail_errno(error, "%s", path)) &&
              ((pick->blocks = calloc(FAMILY_COUNT, sizeof(Blocks))) || fail_memory(error));
    for (Family family = 0; ok && family < FAMILY_COUNT; family++)
        if (model.families & FAMILY_BIT(family))
            ok = model_blocks(&model, family, &pick->blocks[family], NULL, error);
    model_close(&model);
    if (!ok)
        pick_free(pick);
    return ok;
}

void pick_free(Pick *pick)
{
    free(pick->path);
    free(pick->blocks);
    *pick = (Pick){0};
}

void picks_init(Picks *picks)
{
    *picks = (Picks){0};
    blocks_of_family(&picks->blocks, FAMILY_SD1);
}

void picks_free(Picks *picks)
{
    for (int i = 0; i < PICK_COUNT; i++)
        pick_free(&picks->slots[i]);
}

/* As the plan will have them. While the picks share no family, which the verdict says, they are A's. */
static void find_blocks(Picks *picks)
{
    picks->version++;
    const Pick *a = picks->slots;
    FamilySet shared = a->families;
    for (int i = 1; i < PICK_COUNT; i++)
        if (shared & picks->slots[i].families)
            shared &= picks->slots[i].families;
    if (a->path)
        picks->blocks = a->blocks[family_first(shared)];
}

void picks_exchange(Picks *picks, int slot, Pick *pick)
{
    Pick held = picks->slots[slot];
    picks->slots[slot] = *pick;
    *pick = held;
    find_blocks(picks);
}

bool picks_read_now(Picks *picks, int slot, const char *path, Error *error)
{
    Pick pick;
    if (!pick_read(&pick, path, error))
        return false;
    picks_exchange(picks, slot, &pick);
    pick_free(&pick);
    return true;
}

void picks_suit_family(Picks *picks, Family family)
{
    blocks_of_family(&picks->blocks, family);
    picks->version++;
}

void picks_suit_weights(Picks *picks, const char *weights)
{
    int length = 1;
    for (; (weights = strchr(weights, ',')); weights++)
        length++;
    Family family;
    if (length > 1 && weight_list_family(length, &family))
        picks_suit_family(picks, family);
}
