/* The standard namings, learning a LoRA's own, and naming a module in one. */
#include "lora/naming.h"

#include "base/text.h"
#include "lora/keys.h"

#include <string.h>

Naming naming_standard(NamingKind kind, Family family)
{
    bool flux = family == FAMILY_FLUX, one_encoder = family == FAMILY_SD1 || family == FAMILY_SD2;
    const char *const prefixes[][NAMING_PLACES] = {
        [NAMING_KOHYA] = {"lora_unet_", one_encoder ? "lora_te_" : "lora_te1_",
                          flux ? "lora_te3_" : "lora_te2_", "lora_te3_", "lora_vae_"},
        [NAMING_DIFFUSERS] = {FAMILY_BIT(family) & FITS_UNET ? "unet." : "transformer.", "text_encoder.",
                              "text_encoder_2.", "text_encoder_3.", "vae."},
        [NAMING_COMFY] = {"diffusion_model.",
                          family == FAMILY_SD2 ? "text_encoders.clip_h.transformer."
                                               : "text_encoders.clip_l.transformer.",
                          flux ? "text_encoders.t5xxl.transformer." : "text_encoders.clip_g.transformer.",
                          "text_encoders.t5xxl.transformer.", "vae."},
    };
    bool peft = kind == NAMING_DIFFUSERS;
    Naming naming = {.kind = kind,
                     .family = family,
                     .native = kind == NAMING_COMFY || (kind == NAMING_KOHYA && !one_encoder),
                     .up = peft ? ".lora_B.weight" : ".lora_up.weight",
                     .down = peft ? ".lora_A.weight" : ".lora_down.weight",
                     .has_alpha = !peft};
    for (int place = 0; place < NAMING_PLACES; place++)
        stpcpy(naming.prefixes[place], prefixes[kind][place]);
    return naming;
}

const char *naming_label(NamingKind kind)
{
    return kind == NAMING_KOHYA ? "kohya" : kind == NAMING_DIFFUSERS ? "diffusers" : "ComfyUI";
}

/* Which network a name of diffusers' is in. */
static int place_of(const char *name)
{
    static const char *const starts[NAMING_PLACES] = {"", "text_encoder.", "text_encoder_2.",
                                                      "text_encoder_3.", "vae."};
    int place = NAMING_PLACES - 1;
    while (!starts_with(name, starts[place]))
        place--;
    return place;
}

static void drop_weight(char *name)
{
    if (ends_with(name, ".weight"))
        name[strlen(name) - strlen(".weight")] = '\0';
}

/* Either may be the longer: "linear1_qkv" is in "linear1", and "key_norm" has a ".scale". */
static bool is_native_path(const char *path, const char *target)
{
    char own[sizeof((OldMappedName){0}).name] = "", native[sizeof own] = "";
    append(own, sizeof own, "%s", path);
    append(native, sizeof native, "%s", target + strlen(DENOISER_PREFIX));
    drop_weight(native);
    return starts_with(lora_flatten(own), lora_flatten(native)) || starts_with(native, own);
}

static void learn_from(Naming *naming, const LoraModule *module)
{
    OldMappedName mapped;
    const char *path;
    if (!module->target || !name_in_diffusers(naming->family, module->target, 0, &mapped))
        return;
    int place = place_of(mapped.name);
    lora_prefix_find(module->name, &path);
    naming->prefixes[place][0] = '\0';
    append(naming->prefixes[place], sizeof naming->prefixes[place], "%.*s", (int)(path - module->name),
           module->name);
    if (place == 0)
        naming->native = is_native_path(path, module->target);
}

bool naming_learn(const Lora *lora, Naming *naming)
{
    const LoraModule *typical = lora->modules;
    while (typical + 1 < lora->modules + lora->count && typical->part != PART_DENOISER)
        typical++;
    bool xlabs = typical->spelling == SPELLING_XLABS;
    *naming = naming_standard(lora->indexed || lora_name_is_flat(typical->name) ? NAMING_KOHYA
                              : xlabs || strcmp(lora->naming, "ComfyUI") == 0   ? NAMING_COMFY
                                                                                : NAMING_DIFFUSERS,
                              lora->family);
    if (lora->indexed || xlabs || lora_expects_peft_config(lora))
        return false;
    for (size_t i = 0; i < lora->count; i++)
        learn_from(naming, &lora->modules[i]);
    Naming spelling =
        naming_standard(typical->spelling == SPELLING_KOHYA ? NAMING_KOHYA : NAMING_DIFFUSERS, lora->family);
    bool old = typical->spelling == SPELLING_DIFFUSERS;
    naming->up = old ? ".lora.up.weight" : spelling.up;
    naming->down = old ? ".lora.down.weight" : spelling.down;
    naming->has_alpha = spelling.has_alpha || typical->tensors[ROLE_ALPHA];
    return true;
}

bool naming_module(const Naming *naming, const char *key, int part_index, OldMappedName *module)
{
    OldMappedName mapped = {.fused_part = FUSED_WHOLE};
    const char *path =
        naming->native || naming->family == FAMILY_UNKNOWN ? after_prefix(key, DENOISER_PREFIX) : NULL;
    if (!path && naming->family == FAMILY_UNKNOWN)
        path = key;
    if (path ? part_index > 0 : !name_in_diffusers(naming->family, key, part_index, &mapped))
        return false;
    const char *prefix = naming->prefixes[path ? 0 : place_of(mapped.name)];
    path = path ? path : strchr(mapped.name, '.') + 1;
    *module = (OldMappedName){.fused_part = mapped.fused_part, .exact = true};
    append(module->name, sizeof module->name, "%s%s", prefix, path);
    drop_weight(module->name);
    if (lora_name_is_flat(prefix) && naming->family != FAMILY_UNKNOWN && ends_with(module->name, ".scale"))
        *strrchr(module->name, '.') = '\0';
    if (lora_name_is_flat(prefix))
        lora_flatten(module->name);
    return strlen(prefix) + strlen(path) < sizeof module->name;
}
