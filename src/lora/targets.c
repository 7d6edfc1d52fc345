/* Finds which layer of which family each module changes. */
#include "base/text.h"
#include "lora/internal.h"
#include "lora/keys.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    Lora *lora;
    Arena *arena;
    const char **names;
    ModelTensor *entries; /* for each module, the checkpoint's tensor, as far as it is known */
    Family family;        /* that they are placed in */
    size_t in_denoiser, elsewhere, lost_in_denoiser; /* how many matched a layer, or should have */
} ModulePlacer;

/* Without a family, the blocks come from the numbers between dots. */
static const char *with_dots_around_numbers(Arena *arena, const char *name)
{
    char *copy = arena_copy(arena, name, strlen(name) + 1);
    for (char *mark = copy; (mark = strchr(mark, '_')); mark++) {
        size_t digits = strspn(mark + 1, "0123456789");
        if (digits && mark[1 + digits] == '_')
            *mark = mark[1 + digits] = '.';
    }
    return copy;
}

static FusedPart fused_part_of(const OldMappedName *mapped, const LoraModule *module)
{
    if (module->tensors[ROLE_LEFT] &&
        strstr(module->tensors[ROLE_LEFT]->name + strlen(module->name), "embedding"))
        return FUSED_TRANSPOSED;
    if (mapped->fused_part != FUSED_SWAPPED_IF_LAST)
        return mapped->fused_part;
    return module->rows == 2 * module->columns ? FUSED_SWAPPED : FUSED_WHOLE;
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

static void place(ModulePlacer *placer, size_t index)
{
    LoraModule *module = &placer->lora->modules[index];
    const char *name = placer->names[index], *path, *key = name;
    unsigned components = lora_prefix_find(name, &path)->components;
    OldMappedName mapped = {.exact = false};
    bool found = name_in_checkpoint(placer->family, components, path, &mapped);
    if (found)
        key = arena_copy(placer->arena, mapped.name, strlen(mapped.name) + 1);
    else if (placer->family == FAMILY_UNKNOWN && lora_name_is_flat(name))
        key = with_dots_around_numbers(placer->arena, name);

    module->target = mapped.exact ? key : NULL;
    module->fused_part = fused_part_of(&mapped, module);
    module->part = found ? name_part(key) : components & COMPONENT_DENOISER ? PART_OTHER : PART_TEXT_ENCODER;
    placer->entries[index] = (ModelTensor){key, NULL, module->part, NULL};
    placer->in_denoiser += mapped.exact && module->part == PART_DENOISER;
    placer->elsewhere += mapped.exact && module->part != PART_DENOISER;
    placer->lost_in_denoiser += !found && components & COMPONENT_DENOISER;
}

static void place_all(ModulePlacer *placer, Family family)
{
    placer->family = family;
    placer->in_denoiser = placer->elsewhere = placer->lost_in_denoiser = 0;
    for (size_t i = 0; i < placer->lora->count; i++)
        place(placer, i);
}

/* The families whose layers most modules match. Where nothing but text encoders is changed, those decide. The
 * modules are left placed in the first of them. */
static FamilySet find_candidates(ModulePlacer *placer)
{
    size_t most = 0;
    FamilySet candidates = ONLY_UNKNOWN;
    for (Family family = 0; family < FAMILY_COUNT; family++) {
        place_all(placer, family);
        size_t matched = placer->in_denoiser + placer->elsewhere;
        if (placer->in_denoiser == placer->lora->count - placer->elsewhere && placer->in_denoiser &&
            FAMILY_BIT(family) & FITS_UNET)
            return FITS_UNET & ~(FAMILY_BIT(family) - 1); /* the later UNets have these names too */
        if (!matched || matched < most || (!placer->in_denoiser && placer->lost_in_denoiser > matched))
            continue;
        candidates = (matched == most ? candidates : 0) | FAMILY_BIT(family);
        most = matched;
    }
    place_all(placer, family_first(candidates));
    return candidates;
}

/* SD3 has 24 or 38 blocks, whichever of them the LoRA reaches, so that one list of weights fits the model
 * too. */
static size_t add_last_block(const ModulePlacer *placer)
{
    const Lora *lora = placer->lora;
    bool large = false;
    for (size_t i = 0; lora->family == FAMILY_SD3 && i < lora->count; i++) {
        const char *number = after_prefix(placer->entries[i].key, DENOISER_PREFIX "joint_blocks.");
        large |= number && strtol(number, NULL, 10) >= 24;
    }
    placer->entries[lora->count] =
        (ModelTensor){large ? DENOISER_PREFIX "joint_blocks.37." : DENOISER_PREFIX "joint_blocks.23.", NULL,
                      PART_DENOISER, NULL};
    return lora->count + (lora->family == FAMILY_SD3);
}

static void assign_blocks(const ModulePlacer *placer)
{
    Lora *lora = placer->lora;
    assert(placer->family == lora->family);
    size_t count = add_last_block(placer);
    int *assigned = arena_alloc(placer->arena, count, sizeof *assigned);
    blocks_of_entries(&lora->blocks, lora->family, SIZE_AS_FOUND, placer->entries, count, assigned);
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

void lora_place_modules(Lora *lora, TensorFile *file)
{
    ModulePlacer placer = {.lora = lora,
                           .arena = &file->arena,
                           .names = arena_alloc(&file->arena, lora->count, sizeof(char *)),
                           .entries = arena_alloc(&file->arena, lora->count + 1, sizeof(ModelTensor))};
    for (size_t i = 0; i < lora->count; i++) {
        const LoraModule *module = &lora->modules[i];
        placer.names[i] = lora_whole_ends_with(module, MODULATION_DIFF)
                              ? arena_printf(&file->arena, "%s.modulation", module->name)
                              : module->name;
    }
    if (lora->indexed)
        lora_spell_indices(lora, file, placer.names);
    FamilySet candidates = find_candidates(&placer);
    lora->spelt = placer.names;
    lora->possible = lora_narrow_families(lora, placer.names, candidates);
    /* An SD3 LoRA nearly always reaches the blocks that Flux lacks. */
    lora->family = lora->possible == (FITS_SD3 | FITS_FLUX) ? FAMILY_FLUX : family_first(lora->possible);
    if (lora->family != placer.family)
        place_all(&placer, lora->family);
    size_t typical = 0;
    while (typical + 1 < lora->count && lora->modules[typical].part != PART_DENOISER)
        typical++;
    lora->naming = naming_of(&lora->modules[typical]);
    assign_blocks(&placer);
}

const Lora *lora_in_family(const Lora *lora, Family family, Arena *arena)
{
    if (family == lora->family)
        return lora;
    Lora *copy = arena_copy(arena, lora, sizeof *lora);
    ModulePlacer placer = {.lora = copy,
                           .arena = arena,
                           .names = lora->spelt,
                           .entries = arena_alloc(arena, lora->count + 1, sizeof(ModelTensor))};
    copy->modules = arena_copy(arena, lora->modules, lora->count * sizeof(LoraModule));
    copy->members = arena_copy(arena, lora->members, lora->file->count * sizeof(LoraMember));
    for (size_t i = 0; i < lora->file->count; i++)
        if (lora->members[i].module)
            copy->members[i].module = copy->modules + (lora->members[i].module - lora->modules);
    copy->family = family;
    place_all(&placer, family);
    assign_blocks(&placer);
    return copy;
}
