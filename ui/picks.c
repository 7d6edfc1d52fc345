#include "ui/picks.h"

#include "base/path.h"
#include "model/weight_list.h"

#include <stdlib.h>
#include <string.h>

void picks_init(Picks *picks)
{
    *picks = (Picks){0};
    blocks_of_family(&picks->blocks, FAMILY_SD1);
}

void picks_free(Picks *picks)
{
    for (int i = 0; i < PICK_COUNT; i++)
        free(picks->slots[i].path);
}

/* As the plan will have them. While the picks share no family, which the verdict says, they are A's. */
static void find_blocks(Picks *picks)
{
    picks->version++;
    Model a;
    Error ignored;
    if (!picks->slots[0].path || !model_open(&a, picks->slots[0].path, &ignored))
        return;
    FamilySet shared = a.families;
    for (int i = 1; i < PICK_COUNT; i++)
        if (picks->slots[i].path && shared & picks->slots[i].families)
            shared &= picks->slots[i].families;
    model_blocks(&a, family_first(shared), &picks->blocks, NULL, &ignored);
    model_close(&a);
}

static bool read_pick(Pick *pick, const char *path, Error *error)
{
    Model model;
    if (!model_open(&model, path, error))
        return false;
    bool ok = model.kind != KIND_LORA || fail(error, "%s: a LoRA, but a merge takes checkpoints", path);
    if (ok) {
        *pick = (Pick){path_absolute(path), model.families, model_main_dtype(&model),
                       tensor_file_total_size(&model.file)};
        ok = pick->path || fail_errno(error, "%s", path);
    }
    model_close(&model);
    return ok;
}

bool picks_set(Picks *picks, int slot, const char *path, Error *error)
{
    Pick pick = {0};
    if (path && !read_pick(&pick, path, error))
        return false;
    free(picks->slots[slot].path);
    picks->slots[slot] = pick;
    find_blocks(picks);
    return true;
}

void picks_swap(Picks *picks, int first, int second)
{
    Pick held = picks->slots[first];
    picks->slots[first] = picks->slots[second];
    picks->slots[second] = held;
    find_blocks(picks);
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
