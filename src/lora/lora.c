/* Reads a LoRA: groups a file's tensors into modules, and warns of what is odd about them. */
#include "lora/lora.h"

#include "base/array.h"
#include "base/memory.h"
#include "base/text.h"
#include "lora/internal.h"
#include "lora/keys.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static int compare_keys(const void *a, const void *b)
{
    const LoraKey *first = a, *second = b;
    int order = memcmp(first->tensor->name, second->tensor->name, MIN(first->length, second->length));
    return order ? order : (first->length > second->length) - (first->length < second->length);
}

/* Returns how many keys there are, or 0 for a file that is mostly something else, such as a checkpoint with
 * leftover factors. */
static size_t parse_keys(const TensorFile *file, LoraKey *keys)
{
    size_t count = 0, distinctive = 0, foreign = 0;
    bool indexed = false;
    for (const Tensor *tensor = file->tensors; tensor < file->tensors + file->count; tensor++) {
        LoraKey *key = &keys[count];
        bool parsed = lora_key_parse(tensor, key);
        count += parsed;
        indexed |= parsed && key->spelling == SPELLING_INDEXED;
        if (parsed && (key->type != LORA_UNKNOWN || lora_name_is_flat(tensor->name)))
            distinctive++;
        else if (!parsed || key->role == ROLE_WHOLE)
            foreign += !starts_with(tensor->name, "bundle_emb.");
    }
    return distinctive > 0 && (indexed || distinctive >= foreign) ? count : 0;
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

/* Goes on after a fault, so that every tensor still belongs to its module. */
static bool collect_tensors(Lora *lora, LoraModule *module, const LoraKey *keys, size_t count, Error *error)
{
    bool ok = true;
    for (const LoraKey *key = keys; key < keys + count; key++) {
        bool bare = key->role == ROLE_WHOLE && key->type == LORA_UNKNOWN;
        Role role =
            (bare && module->type != LORA_IA3) || !lora_is_understood(module) ? ROLE_OTHER : key->role;
        lora->indexed |= key->spelling == SPELLING_INDEXED;
        lora->members[key->tensor - lora->file->tensors] = (LoraMember){module, role};
        module->spelling = MAX(module->spelling, key->spelling);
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

static void add_module(Lora *lora, Arena *arena, const LoraKey *keys, size_t count)
{
    char *name = arena_alloc(arena, keys->length + 1, 1);
    LoraModule *module = &lora->modules[lora->count++];
    *module = (LoraModule){.name = memcpy(name, keys->tensor->name, keys->length),
                           .type = type_of(keys, count),
                           .alpha = NAN,
                           .scale = 1,
                           .scalar = 1};
    Error error;
    if (!collect_tensors(lora, module, keys, count, &error) || !lora_module_measure(module, &error) ||
        !read_scale(lora, module, &error))
        module->problem = arena_printf(arena, "%.400s", error.message);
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

static void add_modules(Lora *lora, Arena *arena, LoraKey *keys, size_t count)
{
    sort_unless_sorted(keys, count, sizeof *keys, compare_keys);
    prefetch_alphas(lora->file, keys, count);
    size_t groups = 1;
    for (size_t i = 1; i < count; i++)
        groups += compare_keys(&keys[i - 1], &keys[i]) != 0;
    lora->modules = arena_alloc(arena, groups, sizeof *lora->modules);
    lora->members = arena_alloc(arena, lora->file->count, sizeof *lora->members);
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && compare_keys(&keys[first], &keys[end]) == 0)
            end++;
        if (is_module(keys + first, end - first))
            add_module(lora, arena, keys + first, end - first);
    }
}

/* The warnings say what is odd about a LoRA, in a line for each kind of thing. */

enum {
    MAX_TOKENS = 100
};

static bool is_embedding(const char *name, const char *const *tokens)
{
    return starts_with(name, "bundle_emb.") || equals_any(name, tokens);
}

typedef struct {
    size_t count;
    char names[600];
} Finding;

static void add_to(Finding *finding, const char *name, const char *detail)
{
    enum {
        NAMED = 3
    };
    if (finding->count++ < NAMED)
        append(finding->names, sizeof finding->names, "%s%.120s%s%s%s", finding->count > 1 ? ", " : "", name,
               detail ? " (" : "", detail ? detail : "", detail ? ")" : "");
    else if (finding->count == NAMED + 1)
        append(finding->names, sizeof finding->names, ", ...");
}

static void warn_of(TensorFile *file, const Finding *finding, const char *noun, const char *remark)
{
    if (finding->count)
        lines_add(&file->warnings, "%s: %zu %s%s %s: %s", file->path, finding->count, noun,
                  PLURAL(finding->count), remark, finding->names);
}

static void add_warnings(const Lora *lora, TensorFile *file)
{
    Finding damaged = {0}, foreign = {0}, zero = {0}, overridden = {0}, unplaced = {0}, others = {0};
    for (const LoraModule *module = lora->modules; module < lora->modules + lora->count; module++) {
        if (module->problem)
            add_to(&damaged, module->name, module->problem);
        if (!lora_is_understood(module))
            add_to(&foreign, module->name, lora_type_label(module));
        if (module->alpha == 0 && module->rank)
            add_to(&zero, module->name, NULL);
        if (module->tensors[ROLE_SCALE])
            add_to(&overridden, module->name, NULL);
        if (!module->target && lora->family != FAMILY_UNKNOWN)
            add_to(&unplaced, module->name, NULL);
    }
    const char *tokens[MAX_TOKENS + 1] = {0};
    size_t token_count = 0;
    for (const cJSON *item = file->metadata->child; item && token_count < MAX_TOKENS; item = item->next)
        if (strcmp(item->valuestring, "<embed>") == 0)
            tokens[token_count++] = item->string;
    for (size_t i = 0; i < file->count; i++) {
        const LoraMember *member = &lora->members[i];
        if (member->module ? member->role == ROLE_OTHER && lora_is_understood(member->module)
                           : !is_embedding(file->tensors[i].name, tokens))
            add_to(&others, file->tensors[i].name, NULL);
    }
    warn_of(file, &damaged, "damaged module", "found");
    warn_of(file, &foreign, "module", "of a type that is not understood");
    warn_of(file, &others, "tensor", "not understood");
    warn_of(file, &zero, "module",
            "with alpha 0, which means scale 1 here and in kohya, but 0 in ComfyUI and A1111");
    warn_of(file, &overridden, "module", "with a .scale, which replaces alpha / rank here and in A1111 only");
    warn_of(file, &unplaced, "module", "with no match among the family's layers");
}

const Lora *lora_read(TensorFile *file)
{
    LoraKey *keys = xcalloc(file->count + 1, sizeof *keys);
    size_t count = parse_keys(file, keys);
    Lora *lora = NULL;
    if (count) {
        lora = arena_alloc(&file->arena, 1, sizeof *lora);
        lora->file = file;
        add_modules(lora, &file->arena, keys, count);
    }
    free(keys);
    if (!lora || !lora->count)
        return NULL;
    lora_find_alphas(lora, file);
    lora_place_modules(lora, file);
    add_warnings(lora, file);
    return lora;
}

bool lora_tensor_is_unread(const Lora *lora, const Tensor *tensor)
{
    assert(tensor >= lora->file->tensors && tensor < lora->file->tensors + lora->file->count);
    LoraMember member = lora->members[tensor - lora->file->tensors];
    if (member.module)
        return member.role == ROLE_OTHER && lora_is_understood(member.module);
    const char *name = tensor->name;
    return tensor->elements > 1 && !dtype_is_integer(tensor->dtype) && strchr(name, '.') && *name != '<' &&
           name_part(name) != PART_OPTIMIZER && name_part(name) != PART_EMA &&
           !starts_with_any(name, LIST("bundle_emb.", "string_to_param."));
}
