/* The suffixes that each tool gives a LoRA's tensors. */
#include "lora/keys.h"

#include "base/text.h"

#include <string.h>

bool lora_name_is_flat(const char *name)
{
    return starts_with(name, "lora_") || starts_with(name, "lycoris_");
}

/* A suffix without its ".weight". */
typedef struct {
    const char *text;
    size_t length;
    Role role;
    LoraType type;
    Spelling spelling;
} Suffix;

#define SUFFIX(text, role, type, spelling)                                                                   \
    {                                                                                                        \
        text, sizeof(text) - 1, ROLE_##role, LORA_##type, SPELLING_##spelling                                \
    }

static const Suffix suffixes[] = {
    SUFFIX(".lora_up", LEFT, PLAIN, KOHYA),
    SUFFIX(".lora_down", RIGHT, PLAIN, KOHYA),
    SUFFIX(".alpha", ALPHA, UNKNOWN, KOHYA),
    SUFFIX(".lora_mid", CORE, PLAIN, KOHYA),
    SUFFIX(".lora_B", LEFT, PLAIN, PEFT),
    SUFFIX(".lora_A", RIGHT, PLAIN, PEFT),
    SUFFIX(".lora_embedding_B", LEFT, PLAIN, PEFT),
    SUFFIX(".lora_embedding_A", RIGHT, PLAIN, PEFT),
    SUFFIX(".lora.up", LEFT, PLAIN, DIFFUSERS),
    SUFFIX(".lora.down", RIGHT, PLAIN, DIFFUSERS),
    SUFFIX(".lora_linear_layer.up", LEFT, PLAIN, DIFFUSERS),
    SUFFIX(".lora_linear_layer.down", RIGHT, PLAIN, DIFFUSERS),
    SUFFIX("_lora.up", LEFT, PLAIN, DIFFUSERS),
    SUFFIX("_lora.down", RIGHT, PLAIN, DIFFUSERS),
    SUFFIX(".up", LEFT, PLAIN, XLABS),
    SUFFIX(".down", RIGHT, PLAIN, XLABS),
    SUFFIX(":up", LEFT, PLAIN, INDEXED),
    SUFFIX(":down", RIGHT, PLAIN, INDEXED),
    SUFFIX(".hada_w1_a", LEFT, LOHA, KOHYA),
    SUFFIX(".hada_w1_b", RIGHT, LOHA, KOHYA),
    SUFFIX(".hada_t1", CORE, LOHA, KOHYA),
    SUFFIX(".hada_w2_a", SECOND_LEFT, LOHA, KOHYA),
    SUFFIX(".hada_w2_b", SECOND_RIGHT, LOHA, KOHYA),
    SUFFIX(".hada_t2", SECOND_CORE, LOHA, KOHYA),
    SUFFIX(".lokr_w1", WHOLE, LOKR, KOHYA),
    SUFFIX(".lokr_w1_a", LEFT, LOKR, KOHYA),
    SUFFIX(".lokr_w1_b", RIGHT, LOKR, KOHYA),
    SUFFIX(".lokr_w2", SECOND_WHOLE, LOKR, KOHYA),
    SUFFIX(".lokr_w2_a", SECOND_LEFT, LOKR, KOHYA),
    SUFFIX(".lokr_w2_b", SECOND_RIGHT, LOKR, KOHYA),
    SUFFIX(".lokr_t2", SECOND_CORE, LOKR, KOHYA),
    SUFFIX(".weight.diff", WHOLE, FULL, KOHYA),
    SUFFIX(SCALE_DIFF, WHOLE, FULL, KOHYA),
    SUFFIX(".bias.diff", BIAS, FULL, KOHYA),
    SUFFIX(MODULATION_DIFF, WHOLE, FULL, KOHYA),
    SUFFIX(".diff", WHOLE, FULL, KOHYA),
    SUFFIX(".diff_b", BIAS, FULL, KOHYA),
    SUFFIX(".w_norm", WHOLE, NORM, KOHYA),
    SUFFIX(".b_norm", BIAS, NORM, KOHYA),
    SUFFIX(".on_input", ON_INPUT, IA3, KOHYA),
    SUFFIX(".dora_scale", MAGNITUDE, UNKNOWN, KOHYA),
    SUFFIX(".magnitude", MAGNITUDE, UNKNOWN, KOHYA),
    SUFFIX(".lora_magnitude_vector", MAGNITUDE, UNKNOWN, PEFT),
    SUFFIX(".scale", SCALE, UNKNOWN, KOHYA),
    SUFFIX(".scalar", SCALAR, UNKNOWN, KOHYA),
    SUFFIX(".oft_blocks", OTHER, OFT, KOHYA),
    SUFFIX(".oft_diag", OTHER, OFT, KOHYA),
    SUFFIX(".oft_R", OTHER, OFT, PEFT),
    SUFFIX(".boft_R", OTHER, OFT, PEFT),
    SUFFIX(".ia3_l", OTHER, PEFT_IA3, PEFT),
    SUFFIX(".set_weight", OTHER, REPLACEMENT, KOHYA),
    SUFFIX(".a1", OTHER, GLORA, KOHYA),
    SUFFIX(".a2", OTHER, GLORA, KOHYA),
    SUFFIX(".b1", OTHER, GLORA, KOHYA),
    SUFFIX(".b2", OTHER, GLORA, KOHYA),
};

/* Of those that mean the same, the usual one comes last. */
const char *lora_lycoris_suffix(LoraType type, Role role)
{
    const char *text = NULL;
    for (const Suffix *suffix = suffixes; suffix < suffixes + COUNT_OF(suffixes); suffix++)
        if (suffix->type == type && suffix->role == role && suffix->spelling == SPELLING_KOHYA)
            text = suffix->text;
    return text;
}

bool lora_whole_ends_with(const LoraModule *module, const char *suffix)
{
    return module->tensors[ROLE_WHOLE] && ends_with(module->tensors[ROLE_WHOLE]->name, suffix);
}

bool lora_has_default_adapter(const LoraModule *module)
{
    return module->tensors[ROLE_LEFT] &&
           ends_with(module->tensors[ROLE_LEFT]->name, ".lora_B.default.weight");
}

char *lora_flatten(char *path)
{
    for (char *dot = path; (dot = strchr(dot, '.'));)
        *dot = '_';
    return path;
}

/* Some suffixes also end the names of ordinary layers. */
static bool is_in_place(const Suffix *suffix, const char *name)
{
    bool xlabs = (suffix->spelling == SPELLING_DIFFUSERS || suffix->spelling == SPELLING_XLABS) &&
                 (strstr(name, ".processor.qkv_lora") || strstr(name, ".processor.proj_lora"));
    if (suffix->type == LORA_GLORA)
        return lora_name_is_flat(name) || starts_with(name, "diffusion_model.");
    return xlabs == (suffix->spelling == SPELLING_XLABS);
}

static const Suffix *find_suffix(const char *name, size_t length)
{
    for (const Suffix *suffix = suffixes; suffix < suffixes + COUNT_OF(suffixes); suffix++)
        if (length > suffix->length && name[length - 1] == suffix->text[suffix->length - 1] &&
            memcmp(name + length - suffix->length, suffix->text, suffix->length) == 0 &&
            is_in_place(suffix, name))
            return suffix;
    return NULL;
}

/* A raw PEFT dump has the adapter's name after the suffix: ".lora_A.default.weight". */
static const Suffix *find_before_adapter(const char *name, size_t *length)
{
    const char *dot = memrchr(name, '.', *length);
    const Suffix *suffix = dot ? find_suffix(name, (size_t)(dot - name)) : NULL;
    if (!suffix ||
        (suffix->spelling != SPELLING_PEFT && suffix->type != LORA_LOHA && suffix->type != LORA_LOKR))
        return NULL;
    *length = (size_t)(dot - name);
    return suffix;
}

bool lora_key_parse(const Tensor *tensor, LoraKey *key)
{
    const char *name = tensor->name;
    bool weight = ends_with(name, ".weight"), bias = !weight && ends_with(name, ".bias");
    size_t length = strlen(name) - (weight ? strlen(".weight") : bias ? strlen(".bias") : 0);
    const Suffix *suffix = find_suffix(name, length);
    if (suffix || (suffix = find_before_adapter(name, &length))) {
        *key = (LoraKey){tensor, length - suffix->length, suffix->role, suffix->type, suffix->spelling};
        if (bias)
            key->role = suffix->role == ROLE_LEFT ? ROLE_UP_BIAS : ROLE_OTHER;
        return !starts_with(name, "bundle_emb.");
    }
    /* A bare weight is IA3's if it has an `on_input` beside it, which the caller finds out. */
    bool flat = lora_name_is_flat(name) && strchr(name, '.');
    *key = (LoraKey){tensor, flat ? strcspn(name, ".") : length, ROLE_OTHER, LORA_UNKNOWN, SPELLING_KOHYA};
    if (weight && key->length == length)
        key->role = ROLE_WHOLE;
    return flat || weight;
}
