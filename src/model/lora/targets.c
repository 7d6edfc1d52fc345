/* Finds which layer of which family each module changes. */
#include "base/text.h"
#include "model/lora/keys.h"
#include "model/lora/reading.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    Lora *lora;
    Arena *arena;
    const char **names;
    Entry *entries; /* each module as the checkpoint's tensor that it changes, as far as that is known */
    Family family;  /* that they are placed in */
    size_t in_denoiser, elsewhere, lost_in_denoiser; /* how many matched a layer, or should have */
} Placing;

/* Without a family, the blocks come from the numbers between dots. */
static const char *with_dots_around_numbers(Arena *arena, const char *name)
{
    char *copy = arena_copy(arena, name, strlen(name) + 1);
    for (char *mark = copy; mark && (mark = strchr(mark, '_')); mark++) {
        size_t digits = strspn(mark + 1, "0123456789");
        if (digits && mark[1 + digits] == '_')
            *mark = mark[1 + digits] = '.';
    }
    return copy;
}

static Portion portion_of(const Alias *alias, const LoraModule *module)
{
    if (module->tensors[ROLE_LEFT] &&
        strstr(module->tensors[ROLE_LEFT]->name + strlen(module->name), "embedding"))
        return PORTION_TRANSPOSED;
    if (alias->portion != PORTION_SWAPPED_IF_LAST)
        return alias->portion;
    return module->rows == 2 * module->columns ? PORTION_SWAPPED : PORTION_WHOLE;
}

/* LoHa and LoKr flatten a kernel into their columns, so only the layer tells that there is one. */
static bool has_kernel(const char *target)
{
    for (const char *const *end = LIST(".in_layers.2.weight", ".out_layers.3.weight", ".op.weight",
                                       ".conv.weight", ".input_blocks.0.0.weight", ".out.2.weight");
         *end; end++)
        if (ends_with(target, *end))
            return true;
    return false;
}

static bool place(Placing *placing, size_t index)
{
    LoraModule *module = &placing->lora->modules[index];
    const char *name = placing->names[index], *path, *key = name;
    unsigned components = lora_prefix_find(name, &path)->components;
    Alias alias = {.exact = false};
    bool found = alias_in_checkpoint(placing->family, components, path, &alias);
    if (found)
        key = arena_copy(placing->arena, alias.name, strlen(alias.name) + 1);
    else if (placing->family == FAMILY_UNKNOWN && lora_name_is_flat(name))
        key = with_dots_around_numbers(placing->arena, name);
    if (!key)
        return false;

    module->target = alias.exact ? key : NULL;
    module->portion = portion_of(&alias, module);
    module->part = found ? name_part(key) : components & COMPONENT_DENOISER ? PART_OTHER : PART_TEXT_ENCODER;
    placing->entries[index] = (Entry){key, NULL, module->part};
    placing->in_denoiser += alias.exact && module->part == PART_DENOISER;
    placing->elsewhere += alias.exact && module->part != PART_DENOISER;
    placing->lost_in_denoiser += !found && components & COMPONENT_DENOISER;
    return true;
}

static bool place_all(Placing *placing, Family family)
{
    placing->family = family;
    placing->in_denoiser = placing->elsewhere = placing->lost_in_denoiser = 0;
    for (size_t i = 0; i < placing->lora->count; i++)
        if (!place(placing, i))
            return false;
    return true;
}

/* The families whose layers most modules match. Where nothing but text encoders is changed, those decide. */
static bool find_candidates(Placing *placing, FamilySet *candidates)
{
    size_t most = 0;
    *candidates = FITS_UNKNOWN;
    for (Family family = 0; family < FAMILY_UNKNOWN; family++) {
        if (!place_all(placing, family))
            return false;
        size_t matched = placing->in_denoiser + placing->elsewhere;
        if (placing->in_denoiser == placing->lora->count - placing->elsewhere && placing->in_denoiser &&
            FAMILY_BIT(family) & FITS_UNET) {
            *candidates = FITS_UNET & ~(FAMILY_BIT(family) - 1); /* the later UNets have these names too */
            return true;
        }
        if (!matched || matched < most || (!placing->in_denoiser && placing->lost_in_denoiser > matched))
            continue;
        *candidates = (matched == most ? *candidates : 0) | FAMILY_BIT(family);
        most = matched;
    }
    return place_all(placing, family_first(*candidates));
}

/* SD3 has 24 or 38 blocks, whichever of them the LoRA reaches, so that one list of weights fits the model
 * too. */
static size_t add_last_block(const Placing *placing)
{
    const Lora *lora = placing->lora;
    bool large = false;
    for (size_t i = 0; lora->family == FAMILY_SD3 && i < lora->count; i++) {
        const char *number = after_prefix(placing->entries[i].key, DENOISER_PREFIX "joint_blocks.");
        large |= number && strtol(number, NULL, 10) >= 24;
    }
    placing->entries[lora->count] = (Entry){
        large ? DENOISER_PREFIX "joint_blocks.37." : DENOISER_PREFIX "joint_blocks.23.", NULL, PART_DENOISER};
    return lora->count + (lora->family == FAMILY_SD3);
}

static bool assign_blocks(const Placing *placing)
{
    Lora *lora = placing->lora;
    size_t count = add_last_block(placing);
    int *assigned = arena_alloc(placing->arena, count, sizeof *assigned);
    if (!assigned || !blocks_of_entries(&lora->blocks, lora->family, placing->entries, count, assigned))
        return false;
    bool known = lora->family != FAMILY_UNKNOWN;
    if (known && blocks_have_base(lora->family))
        stpcpy(lora->blocks.items[0].about, "text encoder");
    for (size_t i = 0; i < lora->count; i++) {
        LoraModule *module = &lora->modules[i];
        module->block = known && module->part == PART_OTHER ? NO_BLOCK : assigned[i];
        module->kernel |= module->type != LORA_PLAIN && module->target && has_kernel(module->target);
    }
    for (size_t i = 0; i < lora->file->count; i++) {
        const LoraModule *module = lora->members[i].module;
        if (module && module->block != NO_BLOCK) {
            lora->blocks.items[module->block].tensors++;
            lora->blocks.items[module->block].values += lora->file->tensors[i].elements;
        }
    }
    return true;
}

static const char *naming_of(const LoraModule *module)
{
    const char *path, *tool = lora_prefix_find(module->name, &path)->tool;
    if (module->spelling == SPELLING_INDEXED || module->spelling == SPELLING_XLABS)
        return module->spelling == SPELLING_XLABS ? "XLabs" : "cloneofsimo";
    if (starts_with(module->name, "base_model.model.") || (!tool && module->spelling == SPELLING_PEFT))
        return "PEFT";
    return tool ? tool : module->spelling == SPELLING_DIFFUSERS ? "diffusers" : "unprefixed";
}

bool lora_place_modules(Lora *lora, TensorFile *file)
{
    Placing placing = {.lora = lora,
                       .arena = &file->arena,
                       .names = arena_alloc(&file->arena, lora->count, sizeof(char *)),
                       .entries = arena_alloc(&file->arena, lora->count + 1, sizeof(Entry))};
    if (!placing.names || !placing.entries)
        return false;
    for (size_t i = 0; i < lora->count; i++)
        placing.names[i] = lora->modules[i].name;
    FamilySet candidates;
    if ((lora->indexed && !lora_spell_indices(lora, file, placing.names)) ||
        !find_candidates(&placing, &candidates))
        return false;
    lora->spelt = placing.names;
    lora->possible = lora_narrow_families(lora, placing.names, candidates);
    /* An SD3 LoRA nearly always reaches the blocks that Flux lacks. */
    lora->family = lora->possible == (FITS_SD3 | FITS_FLUX) ? FAMILY_FLUX : family_first(lora->possible);
    if (lora->family != placing.family && !place_all(&placing, lora->family))
        return false;
    size_t typical = 0;
    while (typical + 1 < lora->count && lora->modules[typical].part != PART_DENOISER)
        typical++;
    lora->naming = naming_of(&lora->modules[typical]);
    return assign_blocks(&placing);
}

const Lora *lora_in_family(const Lora *lora, Family family, Arena *arena)
{
    if (family == lora->family)
        return lora;
    Lora *copy = arena_copy(arena, lora, sizeof *lora);
    Placing placing = {.lora = copy,
                       .arena = arena,
                       .names = lora->spelt,
                       .entries = arena_alloc(arena, lora->count + 1, sizeof(Entry))};
    if (!copy || !placing.entries ||
        !(copy->modules = arena_copy(arena, lora->modules, lora->count * sizeof(LoraModule))) ||
        !(copy->members = arena_copy(arena, lora->members, lora->file->count * sizeof(LoraMember))))
        return NULL;
    for (size_t i = 0; i < lora->file->count; i++)
        if (lora->members[i].module)
            copy->members[i].module = copy->modules + (lora->members[i].module - lora->modules);
    copy->family = family;
    return place_all(&placing, family) && assign_blocks(&placing) ? copy : NULL;
}
