/* Reads an optimizer's parameter groups from a pickle, and finds its Hessian estimates for pruning. */
#include "format/torch/optimizer.h"

#include "base/text.h"
#include "format/torch/internal.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_GROUP_KEYS = 64
};

static const Object *as_list(Value value)
{
    return value.kind == VALUE_OBJECT && !value.object->mapping ? value.object : NULL;
}

static double number_of(Value value)
{
    return value.kind == VALUE_REAL ? value.real : value.kind == VALUE_INTEGER ? (double)value.integer : NAN;
}

/* `allowance` is how many parameters all further groups may have together. */
static void read_group(ParameterGroup *group, Value mapping, Arena *arena, size_t *allowance)
{
    /* Keys are searched one by one, and all groups may be one huge dict. */
    if (mapping.kind == VALUE_OBJECT && mapping.object->count > 2 * MAX_GROUP_KEYS)
        mapping = (Value){0};
    const Object *parameters = as_list(value_get(mapping, "params")),
                 *names = as_list(value_get(mapping, "param_names"));
    *group =
        (ParameterGroup){number_of(value_get(mapping, "ess")), number_of(value_get(mapping, "weight_decay")),
                         .count = parameters ? MIN(parameters->count, *allowance) : 0};
    *allowance -= group->count;
    bool named = names && names->count == group->count;
    int64_t *ids = arena_alloc(arena, group->count, sizeof *ids);
    group->ids = ids;
    group->names = named ? arena_alloc(arena, group->count, sizeof(char *)) : NULL;
    for (size_t i = 0; parameters && i < group->count; i++) {
        ids[i] = parameters->items[i].kind == VALUE_INTEGER ? parameters->items[i].integer : -1;
        Value name = named && names->items[i].kind == VALUE_TEXT ? names->items[i] : (Value){.text = ""};
        if (named)
            group->names[i] = arena_printf(arena, "%.*s", (int)MIN(name.length, 400), name.text);
    }
}

void torch_read_optimizer(TensorFile *file, Value root)
{
    const Object *groups = NULL;
    const char *const *key = LIST("", "optimizer", "optimizer_state_dict");
    while (*key && !(groups = as_list(value_get(**key ? value_get(root, *key) : root, "param_groups"))))
        key++;
    if (!groups || groups->count > MAX_TENSORS)
        return;
    Optimizer optimizer = {arena_printf(&file->arena, "%s%s", *key, **key ? "." : ""),
                           arena_alloc(&file->arena, groups->count, sizeof(ParameterGroup)), groups->count,
                           file->tensors, file->count};
    for (size_t i = 0, allowance = MAX_TENSORS; i < optimizer.count; i++)
        read_group(&optimizer.groups[i], groups->items[i], &file->arena, &allowance);
    file->optimizer = arena_copy(&file->arena, &optimizer, sizeof optimizer);
}

static int compare_name(const void *name, const void *tensor)
{
    return strcmp(name, ((const Tensor *)tensor)->name);
}

static const Tensor *find(const TensorFile *file, const char *section, int64_t index, const char *const *keys)
{
    const Tensor *tensor = NULL;
    for (; *keys && !tensor; keys++) {
        char name[96] = "";
        append(name, sizeof name, "%s%s.%" PRId64 ".%s", file->optimizer->prefix, section, index, *keys);
        tensor = bsearch(name, file->optimizer->tensors, file->optimizer->tensor_count, sizeof *tensor,
                         compare_name);
    }
    return tensor;
}

const Tensor *optimizer_group_hessian(const TensorFile *file, size_t group)
{
    return find(file, "param_groups", (int64_t)group, LIST("hess"));
}

const Tensor *optimizer_parameter_hessian(const TensorFile *file, int64_t id)
{
    return find(file, "state", id, LIST("h", "hess"));
}

static bool has_any(const TensorFile *file, const char *ending)
{
    const Optimizer *optimizer = file->optimizer;
    bool found = false;
    for (size_t i = 0; !found && i < optimizer->tensor_count; i++)
        found = starts_with(optimizer->tensors[i].name, optimizer->prefix) &&
                ends_with(optimizer->tensors[i].name, ending);
    return found;
}

bool optimizer_has_hessian(const TensorFile *file)
{
    return has_any(file, ".hess") || has_any(file, ".h");
}

const char *optimizer_kind(const TensorFile *file)
{
    if (optimizer_has_hessian(file))
        return optimizer_group_hessian(file, 0) ? "IVON" : "an optimizer with a Hessian for each parameter";
    return has_any(file, ".exp_avg_sq") || has_any(file, ".state2") ? "Adam, AdamW or a relative"
           : has_any(file, ".momentum_buffer")                      ? "SGD"
                                                                    : "an unknown optimizer";
}
