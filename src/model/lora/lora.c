/* Groups a file's tensors into modules. */
#include "model/lora/lora.h"

#include "base/array.h"
#include "base/text.h"
#include "model/lora/keys.h"
#include "model/lora/reading.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static int compare_keys(const void *a, const void *b)
{
    const LoraKey *first = a, *second = b;
    int order = memcmp(first->tensor->name, second->tensor->name, LESSER(first->length, second->length));
    return order ? order : (first->length > second->length) - (first->length < second->length);
}

/* Returns how many keys there are, or 0 for a file that is mostly something else, such as a checkpoint with
 * leftover factors. */
static size_t parse_keys(const TensorFile *file, LoraKey *keys)
{
    size_t count = 0, telling = 0, foreign = 0;
    bool indexed = false;
    for (const Tensor *tensor = file->tensors; tensor < file->tensors + file->count; tensor++) {
        LoraKey *key = &keys[count];
        bool parsed = lora_key_parse(tensor, key);
        count += parsed;
        indexed |= parsed && key->spelling == SPELLING_INDEXED;
        if (parsed && (key->type != LORA_UNKNOWN || lora_name_is_flat(tensor->name)))
            telling++;
        else if (!parsed || key->role == ROLE_WHOLE)
            foreign += !starts_with(tensor->name, "bundle_emb.");
    }
    return telling > 0 && (indexed || telling >= foreign) ? count : 0;
}

/* A bias says little, since it may come with any type. */
static LoraType type_of(const LoraKey *keys, size_t count)
{
    LoraType type = LORA_UNKNOWN, of_bias = LORA_UNKNOWN;
    for (const LoraKey *key = keys; key < keys + count; key++) {
        if (key->role == ROLE_BIAS)
            of_bias = key->type;
        else if (key->type != LORA_UNKNOWN && (type == LORA_UNKNOWN || key->type > type))
            type = key->type;
    }
    return type == LORA_UNKNOWN ? of_bias : type;
}

/* An alpha on its own changes nothing, and a bare weight outside kohya's names is an ordinary tensor. */
static bool is_module(const LoraKey *keys, size_t count)
{
    bool flat = lora_name_is_flat(keys->tensor->name), found = false;
    for (const LoraKey *key = keys; key < keys + count; key++)
        found |= key->type != LORA_UNKNOWN || (flat && key->role != ROLE_ALPHA);
    return found;
}

static bool gather(Lora *lora, LoraModule *module, const LoraKey *keys, size_t count, Error *error)
{
    bool ok = true;
    for (const LoraKey *key = keys; key < keys + count; key++) {
        bool bare = key->role == ROLE_WHOLE && key->type == LORA_UNKNOWN;
        Role role =
            (bare && module->type != LORA_IA3) || !lora_is_understood(module) ? ROLE_OTHER : key->role;
        lora->indexed |= key->spelling == SPELLING_INDEXED;
        lora->members[key->tensor - lora->file->tensors] = (LoraMember){module, role};
        module->spelling = GREATER(module->spelling, key->spelling);
        if (role == ROLE_OTHER)
            continue;
        if (module->tensors[role])
            ok = fail(error, "%s and %s stand for the same tensor; does the file hold several adapters?",
                      module->tensors[role]->name + key->length, key->tensor->name + key->length);
        else if (key->type != LORA_UNKNOWN && key->type != module->type && role != ROLE_BIAS)
            ok = fail(error, "%s does not belong in a %s module", key->tensor->name + key->length,
                      lora_type_label(module));
        module->tensors[role] = key->tensor;
    }
    return ok;
}

static bool read_scalar(const Lora *lora, const LoraModule *module, Role role, double *value, Error *error)
{
    const Tensor *tensor = module->tensors[role];
    if (!tensor)
        return true;
    if (!tensor_file_read_number(lora->file, tensor, value, error))
        return fail_within(error, "its %s", strrchr(tensor->name, '.') + 1);
    return isfinite(*value) || fail(error, "its %s is %g", strrchr(tensor->name, '.') + 1, *value);
}

static bool read_scale(const Lora *lora, LoraModule *module, Error *error)
{
    /* Where alpha is ignored it may be anything: a whole LoKr's is often too large for F16. */
    if (!read_scalar(lora, module, ROLE_ALPHA, &module->alpha, error) && module->rank)
        return false;
    if (module->rank && !isnan(module->alpha) && module->alpha != 0)
        module->scale = module->alpha / (double)module->rank;
    return read_scalar(lora, module, ROLE_SCALE, &module->scale, error) &&
           read_scalar(lora, module, ROLE_SCALAR, &module->scalar, error);
}

static bool add_module(Lora *lora, Arena *arena, const LoraKey *keys, size_t count)
{
    char *name = arena_alloc(arena, keys->length + 1, 1);
    if (!name)
        return false;
    LoraModule *module = &lora->modules[lora->count++];
    *module = (LoraModule){.name = memcpy(name, keys->tensor->name, keys->length),
                           .type = type_of(keys, count),
                           .alpha = NAN,
                           .scale = 1,
                           .scalar = 1};
    Error error;
    if (gather(lora, module, keys, count, &error) && lora_module_measure(module, &error) &&
        read_scale(lora, module, &error))
        return true;
    return (module->problem = arena_printf(arena, "%.400s", error.message)) != NULL;
}

/* The alphas lie all over the file, and a disk serves hundreds of requests far faster together than in turn.
 */
static void prefetch_alphas(const TensorFile *file, const LoraKey *keys, size_t count)
{
    bool checked = false;
    for (size_t i = count; i > 0; i--) {
        const LoraKey *key = &keys[i - 1];
        if (key->role != ROLE_ALPHA || key->tensor->elements != 1)
            continue;
        if (!checked && !tensor_file_is_cold(file, key->tensor))
            return;
        checked = true;
        tensor_file_prefetch(file, key->tensor, key->tensor->bytes);
    }
}

static bool add_modules(Lora *lora, Arena *arena, LoraKey *keys, size_t count)
{
    sort_unless_sorted(keys, count, sizeof *keys, compare_keys);
    prefetch_alphas(lora->file, keys, count);
    size_t groups = 1;
    for (size_t i = 1; i < count; i++)
        groups += compare_keys(&keys[i - 1], &keys[i]) != 0;
    lora->modules = arena_alloc(arena, groups, sizeof *lora->modules);
    lora->members = arena_alloc(arena, lora->file->count, sizeof *lora->members);
    bool ok = lora->modules && lora->members;
    for (size_t first = 0, end = 0; ok && first < count; first = end) {
        while (end < count && compare_keys(&keys[first], &keys[end]) == 0)
            end++;
        ok = !is_module(keys + first, end - first) || add_module(lora, arena, keys + first, end - first);
    }
    return ok;
}

bool lora_read(TensorFile *file, const Lora **result, Error *error)
{
    *result = NULL;
    LoraKey *keys = malloc((file->count + 1) * sizeof *keys);
    size_t count = keys ? parse_keys(file, keys) : 0;
    Lora *lora = count ? arena_alloc(&file->arena, 1, sizeof *lora) : NULL;
    bool ok = keys && (lora || !count);
    if (lora) {
        lora->file = file;
        ok = add_modules(lora, &file->arena, keys, count);
    }
    free(keys);
    if (ok && lora && lora->count) {
        ok = lora_apply_peft(lora, file) && lora_place_modules(lora, file);
        lora_warn(lora, file);
        *result = lora;
    }
    return ok || fail_memory(error);
}

bool lora_check(const Lora *lora, Error *error)
{
    for (const LoraModule *module = lora->modules; module < lora->modules + lora->count; module++)
        if (module->problem)
            return fail(error, "%s: module %.200s: %s", lora->file->path, module->name, module->problem);
    return true;
}
