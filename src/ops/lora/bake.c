#include "ops/lora/bake.h"

#include "base/json.h"
#include "base/path.h"
#include "ops/lora/match.h"
#include "ops/lora/stack.h"

#include <string.h>

enum {
    UNMATCHED_SHOWN = 10
};

static bool add_patch(Bake *bake, const Entry *entry, const Patch *patch, Arena *arena)
{
    Layer *layer = &bake->layers[entry - bake->model->entries];
    if (!layer->first)
        *layer = layer_like(entry->tensor);
    return layer_add(layer, patch, arena);
}

/* A layer that has no bias cannot be given one: no loader would look for it. */
static bool add_bias(Bake *bake, const Entry *weight, const Patch *patch, Plan *plan, Error *error)
{
    const char *end = strrchr(weight->key, ends_with(weight->key, "_weight") ? '_' : '.');
    const char *key =
        arena_printf(&plan->stream.arena, "%.*sbias", end ? (int)(end + 1 - weight->key) : 0, weight->key);
    if (!key)
        return fail_memory(error);
    const Entry *entry = model_find(bake->model, key);
    if (!entry || patch->transposed || !dtype_is_computed(entry->tensor->dtype) || entry->tensor->rank != 1 ||
        entry->tensor->elements != layer_like(weight->tensor).rows) {
        Lines warning = {0};
        lines_add(&warning, "%s changes biases that %s does not have; those changes are left out",
                  patch->file->path, path_name(bake->model->file.path));
        lines_extend_unique(&plan->warnings, &warning);
        lines_free(&warning);
        return true;
    }
    Patch bias = patch_for_bias(patch);
    return add_patch(bake, entry, &bias, &plan->stream.arena) || fail_memory(error);
}

static bool add_lora(Bake *bake, const Matching *matching, const Stacked *stacked, const int *block_of,
                     Plan *plan, size_t *idle, Error *error)
{
    for (size_t i = 0; i < matching->lora->count; i++) {
        const Entry *entry = matching->targets[i].entry;
        double factor =
            entry ? stack_factor(stacked, plan, block_of[entry - bake->model->entries], entry->part) : 0;
        *idle += entry && factor == 0;
        Patch patch;
        if (!entry || factor == 0)
            continue;
        if (!match_patch(matching, i, factor, &patch, error) ||
            (patch_has_bias(&patch) && !add_bias(bake, entry, &patch, plan, error)))
            return false;
        if (patch_has_weight(&patch) && !add_patch(bake, entry, &patch, &plan->stream.arena))
            return fail_memory(error);
    }
    return true;
}

static cJSON *report(const Matching *matching, const Stacked *stacked, size_t idle, Plan *plan)
{
    const Lora *lora = matching->lora;
    char remarks[96] = "";
    if (stacked->text_strength != stacked->strength)
        append(remarks, sizeof remarks, " (text %g)", stacked->text_strength);
    append(remarks, sizeof remarks, ": %zu of %zu modules match", matching->matched, lora->count);
    if (idle)
        append(remarks, sizeof remarks, ", %zu with weight 0", idle);
    lines_add(&plan->notes, "%-8s %s at %g%s", "applies", path_name(lora->file->path), stacked->strength,
              remarks);

    cJSON *json = cJSON_CreateObject(), *unmatched = NULL;
    bool ok = json_put(json, "path", cJSON_CreateString(lora->file->path)) &&
              json_put(json, "strength", json_exact_number(stacked->strength)) &&
              json_put(json, "matched", json_exact_number((double)matching->matched)) &&
              json_put(json, "unmatched", unmatched = cJSON_CreateArray());
    size_t count = 0, loose = 0;
    for (size_t i = 0; ok && i < lora->count; i++) {
        if (matching->targets[i].entry)
            continue;
        ok = json_push(unmatched, cJSON_CreateString(lora->modules[i].name));
        if (count++ < UNMATCHED_SHOWN)
            lines_add(&plan->notes, "%-8s %s", "no match", lora->modules[i].name);
    }
    if (count > UNMATCHED_SHOWN)
        lines_add(&plan->notes, "%-8s and %zu more, which --json lists", "", count - UNMATCHED_SHOWN);
    for (size_t i = 0; i < lora->file->count; i++)
        loose += !lora->members[i].module || lora->members[i].role == ROLE_OTHER;
    if (loose)
        lines_add(&plan->warnings,
                  "%s: embeddings and other tensors that change no layer cannot be baked in; it has %zu",
                  lora->file->path, loose);
    return json_finish(json, ok);
}

bool bake_plan(Bake *bake, const Model *model, const int *block_of, const Settings *settings, Plan *plan,
               size_t first_lora, Error *error)
{
    Stack stack;
    if (!stack_open(&stack, settings, plan, first_lora, error))
        return false;
    if (!stack.count)
        return true;
    *bake = (Bake){model, arena_alloc(&plan->stream.arena, model->count, sizeof(Layer))};
    Matching *matchings = arena_alloc(&plan->stream.arena, stack.count, sizeof *matchings);
    if (!bake->layers || !matchings)
        return fail_memory(error);
    for (size_t i = 0; i < stack.count; i++) {
        if (!match_lora(&matchings[i], model, stack.items[i].lora, plan, error))
            return false;
        stack.items[i].lora = matchings[i].lora;
    }
    cJSON *reports = cJSON_CreateArray();
    bool ok = plan_add_detail(plan, "loras", reports, error) && stack_weigh(&stack, settings, plan, error);
    for (size_t i = 0; ok && i < stack.count; i++) {
        size_t idle = 0;
        ok = add_lora(bake, &matchings[i], &stack.items[i], block_of, plan, &idle, error) &&
             (json_push(reports, report(&matchings[i], &stack.items[i], idle, plan)) || fail_memory(error));
    }
    return ok;
}

const Layer *bake_find(const Bake *bake, const char *key)
{
    const Entry *entry = bake->layers ? model_find(bake->model, key) : NULL;
    const Layer *layer = entry ? &bake->layers[entry - bake->model->entries] : NULL;
    return layer && layer->first ? layer : NULL;
}
