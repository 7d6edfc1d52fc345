/* What is odd about a LoRA, in a line for each kind of thing. */
#include "base/text.h"
#include "model/lora/reading.h"

#include <string.h>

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

void lora_warn(const Lora *lora, TensorFile *file)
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
