#include "ops/lora/match.h"

#include "base/path.h"
#include "model/lora/keys.h"
#include "ops/input.h"

#include <stdlib.h>
#include <string.h>

/* For layers that no family's tables have: paths with underscores for their dots. */
typedef struct {
    const char *path;
    const Entry *entry;
} FlatName;

static int compare_paths(const void *a, const void *b)
{
    return strcmp(((const FlatName *)a)->path, ((const FlatName *)b)->path);
}

static FlatName *flatten_names(const Model *model, Arena *arena, size_t *count)
{
    FlatName *names = arena_alloc(arena, model->count, sizeof *names);
    *count = 0;
    for (const Entry *entry = model->entries; names && entry < model->entries + model->count; entry++) {
        const char *inner = after_prefix(entry->key, DENOISER_PREFIX), *path = inner ? inner : entry->key;
        if (!ends_with(path, ".weight"))
            continue;
        names[*count] = (FlatName){
            lora_flatten(arena_printf(arena, "%.*s", (int)(strlen(path) - strlen(".weight")), path)), entry};
        if (!names[(*count)++].path)
            return NULL;
    }
    if (names)
        qsort(names, *count, sizeof *names, compare_paths);
    return names;
}

/* The path alone is tried last, and not for a text encoder's, which would not tell it from another's. */
static bool find_by_path(Matching *matching, Arena *arena)
{
    size_t count;
    const FlatName *names = flatten_names(matching->model, arena, &count);
    for (size_t i = 0; names && i < matching->lora->count; i++) {
        const char *name = matching->lora->spelt[i], *path;
        bool denoiser = lora_prefix_find(name, &path)->components & COMPONENT_DENOISER;
        for (int whole = 1; whole >= !denoiser && !matching->targets[i].entry; whole--) {
            FlatName wanted = {lora_flatten(arena_printf(arena, "%s", whole ? name : path)), NULL};
            if (!wanted.path)
                return false;
            const FlatName *found = bsearch(&wanted, names, count, sizeof *names, compare_paths);
            matching->targets[i] = (Target){found ? found->entry : NULL, PORTION_WHOLE};
            matching->matched += found != NULL;
        }
    }
    return names != NULL;
}

static bool find_targets(Matching *matching, Arena *arena)
{
    const Lora *lora = matching->lora;
    if (!(matching->targets = arena_alloc(arena, lora->count, sizeof(Target))))
        return false;
    for (size_t i = 0; i < lora->count; i++) {
        const LoraModule *module = &lora->modules[i];
        matching->targets[i] =
            (Target){module->target ? model_find(matching->model, module->target) : NULL, module->portion};
        matching->matched += matching->targets[i].entry != NULL;
    }
    Arena names = {0};
    bool ok = matching->matched == lora->count || find_by_path(matching, &names);
    arena_free(&names);
    return ok;
}

static bool refuse(const Matching *matching, const char *reason, Error *error)
{
    Error cause = {0};
    append(cause.message, sizeof cause.message, "%s", reason);
    return fail(error, "no match between %s (%s LoRA) and %s (%s model): %s", matching->lora->file->path,
                family_label(matching->lora->family), matching->model->file.path,
                family_label(family_first(matching->model->families)), cause.message);
}

static void warn_of_unmatched(const Matching *matching, Lines *warnings)
{
    size_t first = 0, count = matching->lora->count - matching->matched;
    while (count && matching->targets[first].entry)
        first++;
    if (count)
        lines_add(warnings, "%s: %zu of its %zu modules match%s no layer of %s, such as %.200s",
                  matching->lora->file->path, count, matching->lora->count, count == 1 ? "es" : "",
                  path_name(matching->model->file.path), matching->lora->modules[first].name);
}

bool match_lora(Matching *matching, const Model *model, const Lora *lora, Plan *plan, Error *error)
{
    *matching = (Matching){.model = model, .lora = lora};
    FamilySet shared = lora->possible & model->families;
    if (!shared && !((lora->possible | model->families) & FITS_UNKNOWN))
        return refuse(matching, "the families differ", error);
    if (shared && !(shared & FAMILY_BIT(lora->family)) &&
        !(matching->lora = lora_in_family(lora, family_first(shared), &plan->stream.arena)))
        return fail_memory(error);
    if (!find_targets(matching, &plan->stream.arena))
        return fail_memory(error);
    if (!matching->matched)
        return refuse(matching, "no module names one of its layers", error);
    warn_of_unmatched(matching, &plan->warnings);
    return true;
}

bool match_patch(const Matching *matching, size_t module, double factor, Patch *patch, Error *error)
{
    Target target = matching->targets[module];
    if (!patch_init(patch, matching->lora, &matching->lora->modules[module], factor, error))
        return false;
    if (!dtype_is_computed(target.entry->tensor->dtype))
        return fail(error, "%s: %.200s is %s, which cannot be computed on", matching->model->file.path,
                    target.entry->key, dtype_name(target.entry->tensor->dtype));
    return patch_place(patch, target.portion, target.entry->key, target.entry->tensor, error) ||
           refuse(matching, error->message, error);
}

Layer layer_like(const Tensor *tensor)
{
    uint64_t rows = tensor->rank ? tensor->shape[0] : 1;
    return (Layer){.rows = rows, .columns = rows ? tensor->elements / rows : 0};
}

const Model *match_open_base(const Settings *settings, Plan *plan, Error *error)
{
    return input_open_checkpoint(plan, settings_text(settings, "base"), "base", "not a checkpoint", error);
}
