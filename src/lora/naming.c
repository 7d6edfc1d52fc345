/* The standard namings, learning a LoRA's own, and naming a module in one. */
#include "lora/naming.h"

#include "base/text.h"
#include "lora/keys.h"

#include <string.h>

Naming naming_standard(NamingKind kind, Family family)
{
    static const Component unknown = {
        .kohya = "lora_unet_", .folder = "transformer.", .comfy = "diffusion_model."};
    const FamilyTraits *traits = family_traits(family);
    bool peft = kind == NAMING_DIFFUSERS;
    Naming naming = {.kind = kind,
                     .family = family,
                     .native =
                         kind == NAMING_COMFY || (kind == NAMING_KOHYA && !traits->kohya_uses_diffusers),
                     .up = peft ? ".lora_B.weight" : ".lora_up.weight",
                     .down = peft ? ".lora_A.weight" : ".lora_down.weight",
                     .has_alpha = !peft};
    for (size_t place = 0; place < MAX(traits->component_count, 1); place++) {
        const Component *component = traits->component_count ? &traits->components[place] : &unknown;
        stpcpy(naming.prefixes[place], peft                   ? component->folder
                                       : kind == NAMING_KOHYA ? component->kohya
                                                              : component->comfy);
    }
    return naming;
}

const char *naming_label(NamingKind kind)
{
    return kind == NAMING_KOHYA ? "kohya" : kind == NAMING_DIFFUSERS ? "diffusers" : "ComfyUI";
}

static void drop_weight(char *name)
{
    if (ends_with(name, ".weight"))
        name[strlen(name) - strlen(".weight")] = '\0';
}

static size_t place_of(const Naming *naming, const MappedName *mapped)
{
    return (size_t)(mapped->component - family_traits(naming->family)->components);
}

/* Whether a module's path is that of a tensor. Either may be the longer: "linear1_qkv" is in "linear1", and
 * "key_norm" has a ".scale". */
static bool is_path_of(const char *path, const char *tensor)
{
    char own[MAPPED_NAME_BYTES] = "", other[MAPPED_NAME_BYTES] = "";
    append(own, sizeof own, "%s", path);
    append(other, sizeof other, "%s", tensor);
    drop_weight(other);
    return starts_with(lora_flatten(own), lora_flatten(other)) || starts_with(other, own);
}

/* What the modules say of the denoiser's paths. One that both spellings share says nothing. */
typedef struct {
    bool native, other;
} PathKinds;

static void learn_from(Naming *naming, const LoraModule *module, PathKinds *learnt)
{
    MappedName mapped;
    const char *path;
    if (!module->target || !name_from_key(naming->family, module->target, 0, &mapped))
        return;
    lora_prefix_find(module->name, &path);
    size_t place = place_of(naming, &mapped);
    const char *other = after_prefix(mapped.name, mapped.component->folder);
    bool native =
        place == 0 && (module->layer.next || is_path_of(path, module->target + strlen(DENOISER_PREFIX)));
    if (!other && !native)
        return; /* its name starts with a folder of its own */
    naming->prefixes[place][0] = '\0';
    append(naming->prefixes[place], NAMING_PREFIX_BYTES, "%.*s", (int)(path - module->name), module->name);
    learnt->native |= native && !(other && is_path_of(path, other));
    learnt->other |= place == 0 && !native;
}

static bool is_interleaved(const Lora *lora)
{
    bool found = false;
    for (size_t i = 0; i < lora->count; i++)
        found |= lora->modules[i].layer.head_rows != 0;
    return found;
}

bool naming_learn(const Lora *lora, bool joined, Naming *naming)
{
    const LoraModule *typical = lora_typical_module(lora);
    bool xlabs = typical->spelling == SPELLING_XLABS, reordered = joined && is_interleaved(lora);
    *naming = naming_standard(lora->indexed || lora_name_is_flat(typical->name)            ? NAMING_KOHYA
                              : xlabs || reordered || strcmp(lora->naming, "ComfyUI") == 0 ? NAMING_COMFY
                                                                                           : NAMING_DIFFUSERS,
                              lora->family);
    if (lora->indexed || xlabs || reordered)
        return false;
    Naming own = *naming;
    PathKinds learnt = {0};
    for (size_t i = 0; i < lora->count; i++)
        learn_from(&own, &lora->modules[i], &learnt);
    /* DiffSynth writes PEFT's suffixes on the checkpoint's paths, and needs no settings. */
    bool diffsynth = lora_has_default_adapter(typical) && !learnt.other && !*own.prefixes[0] &&
                     !lora->peft_settings && !peft_names_file(lora->file->path);
    if (!diffsynth && lora_expects_peft_config(lora))
        return false;
    own.native = learnt.native || learnt.other ? learnt.native : own.native || diffsynth;
    Naming spelling =
        naming_standard(typical->spelling == SPELLING_KOHYA ? NAMING_KOHYA : NAMING_DIFFUSERS, lora->family);
    bool old = typical->spelling == SPELLING_DIFFUSERS;
    own.up = old ? ".lora.up.weight" : spelling.up;
    own.down = old ? ".lora.down.weight" : spelling.down;
    own.has_alpha = spelling.has_alpha || typical->tensors[ROLE_ALPHA];
    *naming = own;
    return true;
}

bool naming_module(const Naming *naming, const char *key, int nth, MappedName *module)
{
    MappedName mapped = {.arrangement = SAME_ARRANGEMENT};
    const char *native = after_prefix(key, DENOISER_PREFIX), *prefix = naming->prefixes[0],
               *path = native ? native : key;
    if (naming->family == FAMILY_UNKNOWN || (naming->native && native)) {
        if (nth > 0)
            return false;
    } else {
        if (!name_from_key(naming->family, key, nth, &mapped))
            return false;
        prefix = naming->prefixes[place_of(naming, &mapped)];
        path = after_prefix(mapped.name, mapped.component->folder);
        /* What diffusers keeps in a folder of its own has that folder for its prefix. Others know no such
         * name. */
        if (!path && native && !mapped.arrangement.transform &&
            row_share_is_whole(mapped.arrangement.of_native) && strcmp(prefix, mapped.component->folder) != 0)
            path = native;
        prefix = path ? prefix : "";
        path = path ? path : mapped.name;
    }
    *module = (MappedName){.arrangement = mapped.arrangement, .component = mapped.component};
    append(module->name, sizeof module->name, "%s%s", prefix, path);
    drop_weight(module->name);
    if (lora_name_is_flat(prefix) && naming->family != FAMILY_UNKNOWN && ends_with(module->name, ".scale"))
        *strrchr(module->name, '.') = '\0';
    if (lora_name_is_flat(prefix))
        lora_flatten(module->name);
    return strlen(prefix) + strlen(path) < sizeof module->name;
}
