/* Finds which layer of which family each module changes. */
#include "base/text.h"
#include "family/detect.h"
#include "lora/internal.h"
#include "lora/keys.h"

#include <string.h>

static bool map_path(const ModulePath *path, Family family, bool whole, MappedName *mapped)
{
    const Component *component = family_traits(family)->components;
    for (unsigned rest = path->prefix->components[family]; rest; rest >>= 1, component++)
        if (rest & 1 &&
            (whole ? layer_to_key(component, path->layer, 0, mapped)
                   : component->part != PART_VAE && layer_to_key_start(component, path->layer.text, mapped)))
            return true;
    /* The folder of another network may also hold some of the denoiser, whose layers are listed with the
     * folder's name. */
    const LoraPrefix *prefix = path->prefix;
    return whole && prefix->part == PART_OTHER && prefix->families & FAMILY_BIT(family) &&
           layer_to_key(family_traits(family)->components,
                        layer_path(path->layer.text - prefix->length, prefix->length + path->layer.length), 0,
                        mapped);
}

bool module_path_to_key(const ModulePath *path, Family family, MappedName *mapped)
{
    return map_path(path, family, true, mapped);
}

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

static ModuleLayer layer_of(const MappedName *mapped, Arena *arena)
{
    return (ModuleLayer){arena_copy(arena, mapped->name, strlen(mapped->name) + 1), mapped->arrangement, 0,
                         NULL};
}

static void add_fused_layers(ModuleLayer *layer, const Component *component, LayerPath path, Arena *arena)
{
    MappedName mapped;
    for (int nth = 1; layer_to_key(component, path, nth, &mapped); nth++) {
        ModuleLayer next = layer_of(&mapped, arena), *copy = arena_copy(arena, &next, sizeof next);
        layer->next = copy;
        layer = copy;
    }
}

static Part part_by_prefix(const LoraPrefix *prefix)
{
    return lora_prefix_fits_denoiser(prefix) ? PART_OTHER : prefix->part;
}

static void place(Lora *lora, size_t index, Arena *arena)
{
    LoraModule *module = &lora->modules[index];
    const ModulePath *path = &lora->paths[index];
    MappedName mapped;
    bool listed = map_path(path, lora->family, true, &mapped),
         found = listed || map_path(path, lora->family, false, &mapped);
    ModuleLayer layer = found ? layer_of(&mapped, arena) : (ModuleLayer){.key = path->name};
    module->part = found ? mapped.component->part : part_by_prefix(path->prefix);
    module->layer = listed ? layer : (ModuleLayer){.arrangement = SAME_ARRANGEMENT};
    module->target = module->layer.key;
    lora->entries[index] = (ModelTensor){.key = layer.key, .part = module->part};

    const Tensor *up = module->tensors[ROLE_LEFT];
    if (module->spelling == SPELLING_PEFT && up && strstr(up->name + strlen(module->name), "embedding"))
        module->layer.arrangement.transform = TRANSFORM_TRANSPOSED;
    if (!listed)
        return;
    if (!row_share_is_whole(mapped.arrangement.of_other))
        add_fused_layers(&module->layer, mapped.component, path->layer, arena);
    const InterleavedLayer *interleaved = &family_traits(lora->family)->interleaved;
    if (interleaved->layer && mapped.native && ends_with(layer.key, interleaved->layer) &&
        lora_has_default_adapter(module))
        module->layer.head_rows = interleaved->head_rows;
}

/* Lists that people paste are for the families that have them, so those come first. */
static void place_all(Lora *lora, Arena *arena)
{
    FamilySet rest = lora->possible;
    while (rest && !blocks_are_fixed(family_first(rest)))
        rest &= rest - 1;
    lora->family = family_first(rest ? rest : lora->possible);
    lora->entries = arena_alloc(arena, lora->count, sizeof *lora->entries);
    for (size_t i = 0; i < lora->count; i++)
        place(lora, i, arena);
}

/* Other transformers reuse a family's names, but have more blocks, or many other layers in them. UNets come
 * with all kinds of additions. */
static bool is_near_miss(const Lora *lora)
{
    size_t in_denoiser = 0, elsewhere = 0, strays = 0, lost = 0;
    bool unet = family_traits(lora->family)->is_unet;
    for (size_t i = 0; i < lora->count; i++) {
        const LoraModule *module = &lora->modules[i];
        bool denoiser = module->part == PART_DENOISER;
        if (!unet && denoiser && module->target && family_excludes(lora->family, module->target))
            return true;
        in_denoiser += module->target && denoiser;
        elsewhere += module->target && !denoiser;
        strays += !module->target && denoiser;
        lost += !module->target && module->part == PART_OTHER;
    }
    return (!in_denoiser && lost > elsewhere) || (!unet && strays > 1 && 4 * strays > lora->count);
}

static void assign_blocks(Lora *lora, Family family, Arena *arena)
{
    bool known = family != FAMILY_UNKNOWN;
    ModelTensor *entries = known ? lora->entries : arena_alloc(arena, lora->count, sizeof *entries);
    for (size_t i = 0; !known && i < lora->count; i++) {
        const ModulePath *path = &lora->paths[i];
        entries[i] = (ModelTensor){
            .key = lora_name_is_flat(path->name) ? with_dots_around_numbers(arena, path->name) : path->name,
            .part = part_by_prefix(path->prefix)};
    }
    int *assigned = arena_alloc(arena, lora->count, sizeof *assigned);
    blocks_of_entries(&lora->blocks, family, SIZE_USUAL, entries, lora->count, assigned);
    if (known && blocks_have_base(family))
        stpcpy(lora->blocks.items[0].about, "text encoder");
    for (size_t i = 0; i < lora->count; i++) {
        LoraModule *module = &lora->modules[i];
        module->block = known && !module->target && module->part == PART_OTHER ? NO_BLOCK : assigned[i];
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

static void find_paths(Lora *lora, TensorFile *file)
{
    const char **names = arena_alloc(&file->arena, lora->count, sizeof *names);
    for (size_t i = 0; i < lora->count; i++) {
        const LoraModule *module = &lora->modules[i];
        names[i] = lora_whole_ends_with(module, MODULATION_DIFF)
                       ? arena_printf(&file->arena, "%s.modulation", module->name)
                       : module->name;
    }
    if (lora->indexed)
        lora_spell_indices(lora, file, names);
    lora->paths = arena_alloc(&file->arena, lora->count, sizeof *lora->paths);
    for (size_t i = 0; i < lora->count; i++) {
        const char *path;
        const LoraPrefix *prefix = lora_prefix_find(names[i], &path);
        lora->paths[i] = (ModulePath){names[i], prefix, layer_path(path, strlen(path))};
    }
}

const LoraModule *lora_typical_module(const Lora *lora)
{
    const LoraModule *bare = NULL;
    for (size_t i = 0; i < lora->count; i++) {
        if (lora->modules[i].part != PART_DENOISER)
            continue;
        if (lora->paths[i].prefix->part == PART_DENOISER)
            return &lora->modules[i];
        bare = bare ? bare : &lora->modules[i];
    }
    return bare ? bare : &lora->modules[lora->count - 1];
}

void lora_place_modules(Lora *lora, TensorFile *file)
{
    find_paths(lora, file);
    lora_detect_families(lora);
    place_all(lora, &file->arena);
    if (lora->family != FAMILY_UNKNOWN && is_near_miss(lora)) {
        lora->possible = lora->fitting = ONLY_UNKNOWN;
        place_all(lora, &file->arena);
    }
    lora->naming = naming_of(lora_typical_module(lora));
    assign_blocks(lora, lora->family, &file->arena);
}

static Lora *copy_lora(const Lora *lora, Arena *arena)
{
    Lora *copy = arena_copy(arena, lora, sizeof *lora);
    copy->modules = arena_copy(arena, lora->modules, lora->count * sizeof(LoraModule));
    copy->members = arena_copy(arena, lora->members, lora->file->count * sizeof(LoraMember));
    for (size_t i = 0; i < lora->file->count; i++)
        if (lora->members[i].module)
            copy->members[i].module = copy->modules + (lora->members[i].module - lora->modules);
    return copy;
}

const Lora *lora_among(const Lora *lora, FamilySet families, Arena *arena)
{
    if (families == lora->possible && families == lora->fitting)
        return lora;
    Lora *copy = copy_lora(lora, arena);
    copy->possible = copy->fitting = families;
    place_all(copy, arena);
    assign_blocks(copy, copy->family, arena);
    return copy;
}

Lora *lora_with_blocks(const Lora *lora, Family family, Arena *arena)
{
    Lora *copy = copy_lora(lora, arena);
    if (family == FAMILY_UNKNOWN) {
        assign_blocks(copy, family, arena);
        return copy;
    }
    const Lora *placed = lora_among(lora, FAMILY_BIT(family), arena);
    copy->blocks = placed->blocks;
    for (size_t i = 0; i < lora->count; i++)
        copy->modules[i].block = placed->modules[i].block;
    return copy;
}

bool lora_changes_table(const Lora *lora, const LoraModule *module)
{
    MappedName mapped;
    return module->type == LORA_FULL &&
           (lora_whole_ends_with(module, MODULATION_DIFF) ||
            (module->target && name_from_key(lora->family, module->target, 0, &mapped) &&
             !ends_with(mapped.name, ".weight")));
}
