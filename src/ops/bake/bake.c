/* Building a bake: which modules of which LoRAs change each tensor of the model. */
#include "ops/bake/bake.h"

#include "base/json.h"
#include "base/path.h"
#include "model/schemes.h"
#include "ops/bake/family_choice.h"
#include "ops/bake/omissions.h"

#include <string.h>

enum {
    UNMATCHED_SHOWN = 10
};

typedef struct {
    const Model *model;
    int *block_of; /* among the step's blocks; this and the next have one for each of the model's entries */
    TensorDelta *deltas;
} Bake;

static void add_delta(Bake *bake, const ModelTensor *entry, const ModuleDelta *delta, Arena *arena)
{
    TensorDelta *tensor_delta = &bake->deltas[entry - bake->model->entries];
    if (!tensor_delta->first)
        *tensor_delta = tensor_delta_like(entry->tensor);
    tensor_delta_add(tensor_delta, delta, arena);
}

/* A layer that has no bias cannot be given one: no loader would look for it. */
static void add_bias(Bake *bake, const ModelTensor *weight, const ModuleDelta *delta, Step *step,
                     Omissions *omissions)
{
    const char *end = strrchr(weight->key, ends_with(weight->key, "_weight") ? '_' : '.');
    const char *key =
        arena_printf(step->arena, "%.*sbias", end ? (int)(end + 1 - weight->key) : 0, weight->key);

    const ModelTensor *entry = model_find(bake->model, key);
    if (!entry || delta->transposed || !dtype_is_computable(entry->tensor->dtype) ||
        entry->tensor->rank != 1 || entry->tensor->elements != tensor_delta_like(weight->tensor).rows) {
        omissions_add(omissions, "module %.200s changes a bias that %s does not have", delta->module->name,
                      path_name(bake->model->file.path));
        return;
    }
    ModuleDelta bias = module_delta_for_bias(delta);
    add_delta(bake, entry, &bias, step->arena);
}

/* Adds the module to all of its targets, or to none. */
static bool add_module(Bake *bake, const LoraBinding *binding, size_t index, double factor, Step *step,
                       Omissions *omissions, Error *error)
{
    for (int adding = 0; adding < 2; adding++) {
        for (const ModuleTarget *target = &binding->targets[index]; target; target = target->next) {
            ModuleDelta delta;
            if (!binding_delta(binding, index, target, factor, &delta, error))
                return false;
            if (target->next && delta.by_input && delta.module->type != LORA_IA3)
                return fail(error,
                            "module %.200s is a DoRA whose norms span several layers; `sdbench lora merge "
                            "--base` makes plain factors of it",
                            delta.module->name);
            if (adding && module_delta_has_bias(&delta))
                add_bias(bake, target->entry, &delta, step, omissions);
            if (adding && module_delta_has_weight(&delta))
                add_delta(bake, target->entry, &delta, step->arena);
        }
    }
    return true;
}

/* `idle` counts the modules that match but have weight 0. */
static bool add_lora(Bake *bake, const LoraBinding *binding, const Stacked *stacked, Step *step, size_t *idle,
                     Error *error)
{
    const Lora *lora = binding->lora;
    Omissions omissions = {0};
    size_t used = 0;
    for (size_t i = 0; i < lora->count; i++) {
        const LoraModule *module = &lora->modules[i];
        const ModelTensor *entry = binding->targets[i].entry;
        double factor = stack_factor(stacked, step,
                                     entry ? bake->block_of[entry - bake->model->entries]
                                           : stack_block(step, lora, module),
                                     entry ? entry->part : module->part);
        *idle += entry && factor == 0;
        if (!entry && factor != 0)
            omissions_add_unmatched(&omissions, binding, i);
        if (!entry || factor == 0 || omissions_add_unusable(&omissions, module))
            continue;
        if (!add_module(bake, binding, i, factor, step, &omissions, error)) {
            omissions_add(&omissions, "%s", error->message);
            continue;
        }
        used++;
        omissions_add_unread(&omissions, lora, module);
    }
    if (used)
        omissions_add_unread(&omissions, lora, NULL);
    return omissions_refuse(&omissions, lora->file, "baked in", used > 0, step, error);
}

static bool continues_series(const Blocks *blocks, int index)
{
    const char *name = blocks->items[index].name;
    size_t stem = block_stem_length(name);
    return index > 0 && name[stem] && stem == block_stem_length(blocks->items[index - 1].name) &&
           strncmp(name, blocks->items[index - 1].name, stem) == 0;
}

/* A LoRA on every layer of one usual size of its family was made for that size. A deeper model of the same
 * width may have its further layers anywhere, so that the numbers mean other layers. */
static bool check_depth(const LoraBinding *binding, Step *step, Error *error)
{
    const Lora *lora = binding->lora;
    if (!(binding->model->families & FAMILY_BIT(lora->family)) || lora->family == FAMILY_UNKNOWN ||
        blocks_are_fixed(lora->family))
        return true;
    Blocks deepest, own;
    blocks_of_family(&deepest, lora->family);
    model_blocks(binding->model, lora->family, &own, NULL);
    bool covered = false;
    for (int i = 0; i < own.count; i++) {
        const char *name = own.items[i].name;
        int in_lora = blocks_find(&lora->blocks, name);
        bool continues = continues_series(&own, i);
        if (continues && covered && in_lora == NO_BLOCK && blocks_find(&deepest, name) != NO_BLOCK)
            return step_refuse(step, ALLOW_MISMATCH, error,
                               "%s is for a model that ends at %s, but %s has more layers, whose numbers may "
                               "stand for others; use the model that it was made for",
                               lora->file->path, own.items[i - 1].name, path_name(binding->model->file.path));
        covered = (covered || !continues) && in_lora != NO_BLOCK && lora->blocks.items[in_lora].tensors;
    }
    return true;
}

static cJSON *report(const LoraBinding *binding, const Stacked *stacked, size_t idle, Step *step)
{
    const Lora *lora = binding->lora;
    char remarks[96] = "";
    if (stacked->text_strength != stacked->strength)
        append(remarks, sizeof remarks, " (text %g)", stacked->text_strength);
    append(remarks, sizeof remarks, ": %zu of %zu modules match", binding->matched, lora->count);
    if (idle)
        append(remarks, sizeof remarks, ", %zu with weight 0", idle);
    lines_add(&step->notes, "%-8s %s at %g%s", "applies", path_name(lora->file->path), stacked->strength,
              remarks);

    cJSON *json = cJSON_CreateObject();
    cJSON_AddStringToObject(json, "path", lora->file->path);
    json_add_number(json, "strength", stacked->strength);
    json_add_number(json, "matched", (double)binding->matched);
    cJSON *unmatched = cJSON_AddArrayToObject(json, "unmatched");
    size_t count = 0, extra_count = 0;
    for (size_t i = 0; i < lora->count; i++) {
        if (binding->targets[i].entry)
            continue;
        cJSON_AddItemToArray(unmatched, cJSON_CreateString(lora->modules[i].name));
        if (count++ < UNMATCHED_SHOWN)
            lines_add(&step->notes, "%-8s %s", "no match", lora->modules[i].name);
    }
    if (count > UNMATCHED_SHOWN)
        lines_add(&step->notes, "%-8s and %zu more, which --json lists", "", count - UNMATCHED_SHOWN);
    for (size_t i = 0; i < lora->file->count; i++)
        extra_count += !lora->members[i].module && !lora_tensor_is_unread(lora, &lora->file->tensors[i]);
    if (extra_count)
        lines_add(&step->warnings,
                  "%s: embeddings and other tensors that change no layer cannot be baked in; it has %zu",
                  lora->file->path, extra_count);
    return json;
}

/* A merge's result may have layers that its first input, whose blocks are the step's, does not. */
static int *assign_blocks(const Model *model, Step *step)
{
    Blocks own;
    int *block_of = arena_alloc(step->arena, model->count, sizeof *block_of), in_step[MAX_BLOCKS];
    model_blocks_in(model, step->blocks.family, step->blocks.scheme, &own, block_of);
    for (int i = 0; i < own.count; i++)
        in_step[i] = blocks_find(&step->blocks, own.items[i].name);
    for (size_t i = 0; i < model->count; i++)
        block_of[i] = block_of[i] == NO_BLOCK ? NO_BLOCK : in_step[block_of[i]];
    return block_of;
}

static bool find_deltas(Bake *bake, Stack *stack, Step *step, Error *error)
{
    LoraBinding *bindings = arena_alloc(step->arena, stack->count, sizeof *bindings);
    for (size_t i = 0; i < stack->count; i++) {
        const Lora *lora = family_choice_by_model(stack->items[i].lora, bake->model, step, error);
        if (!lora || !binding_init(&bindings[i], bake->model, lora, step, error))
            return false;
        stack->items[i].lora = lora;
    }
    cJSON *reports = cJSON_CreateArray();
    step_add_detail(step, "loras", reports);
    if (!stack_weigh(stack, step, error))
        return false;
    for (size_t i = 0; i < stack->count; i++) {
        size_t idle = 0;
        if (!add_lora(bake, &bindings[i], &stack->items[i], step, &idle, error) ||
            !check_depth(&bindings[i], step, error))
            return false;
        cJSON_AddItemToArray(reports, report(&bindings[i], &stack->items[i], idle, step));
    }
    return true;
}

bool bake_stack(Step *step, size_t first_lora, const bool **patched, Error *error)
{
    ModelNode *result = *step->results;
    const Model *model = &result->model;
    Stack stack;
    *patched = NULL;
    if (!stack_open(&stack, step, first_lora, error))
        return false;
    if (!stack.count)
        return true;
    if (!model_node_index(result, error))
        return false;
    Bake bake = {model, assign_blocks(model, step),
                 arena_alloc(step->arena, model->count, sizeof(TensorDelta))};
    if (!find_deltas(&bake, &stack, step, error))
        return false;
    bool *changed = arena_alloc(step->arena, model->count, sizeof *changed);
    for (size_t i = 0; i < model->count; i++) {
        Tensor *tensor = model_node_tensor(result, &model->entries[i]);
        if ((changed[i] = bake.deltas[i].first != NULL))
            tensor->value = node_bake(step->graph, tensor->value, &bake.deltas[i]);
    }
    *patched = changed;
    bake_request_report(step);
    return true;
}
