#include "ops/thin/order.h"

#include "base/json.h"
#include "base/text.h"
#include "format/metadata.h"
#include "format/torch/optimizer.h"
#include "ops/option.h"

#include <stdlib.h>
#include <string.h>

/* A running model's names may have a wrapper's prefix and PEFT's adapter, which saving takes out. */
static const Tensor *find_parameter(const Lora *lora, const char *name)
{
    const Tensor *tensor = NULL;
    for (const char *const *prefix = LIST("", "unet.", "transformer."); *prefix && !tensor; prefix++) {
        for (int plain = 0; plain < 2 && !tensor; plain++) {
            char text[1100] = "";
            const char *bare = plain && starts_with(name, "module.") ? name + strlen("module.") : name;
            const char *adapter = plain ? strstr(bare, ".default.") : NULL;
            append(text, sizeof text, "%s%.*s%s", *prefix,
                   (int)(adapter ? (size_t)(adapter - bare) : strlen(bare)), bare,
                   adapter ? adapter + strlen(".default") : "");
            tensor = tensor_file_find(lora->file, text);
        }
    }
    return tensor;
}

static bool add_named(Order *order, const Lora *lora, const char *name, bool *taken, Error *error)
{
    const Tensor *tensor = find_parameter(lora, name);
    if (!tensor)
        return fail(
            error,
            "%s names %.200s, which %s does not have; the optimizer must hold the LoRA's parameters alone",
            order->origin, name, lora->file->path);
    if (taken[tensor - lora->file->tensors])
        return fail(error, "%s names %.200s twice", order->origin, name);
    taken[tensor - lora->file->tensors] = true;
    order->tensors[order->count++] = tensor;
    return true;
}

static bool read_list(Order *order, const Lora *lora, const char *given, bool *taken, Error *error)
{
    char *text = option_read_text(given, error), *rest = text;
    bool ok = text != NULL;
    for (char *line; ok && (line = strsep(&rest, "\r\n"));) {
        const char *name = trim_any(line, " \t\"',[]");
        ok = !*name || *name == '#' || add_named(order, lora, name, taken, error);
    }
    free(text);
    return ok;
}

static bool take_stored_names(Order *order, const Lora *lora, const Optimizer *optimizer, bool *taken,
                              Lines *warnings)
{
    Error error;
    for (const ParameterGroup *group = optimizer->groups; group < optimizer->groups + optimizer->count;
         group++) {
        for (size_t i = 0; i < group->count; i++) {
            if (group->names && add_named(order, lora, group->names[i], taken, &error))
                continue;
            if (group->names)
                lines_add(warnings, "%s, so its param_names are not used", error.message);
            return false;
        }
    }
    return true;
}

static int compare_orders(const void *a, const void *b)
{
    size_t first = (*(const Tensor *const *)a)->order, second = (*(const Tensor *const *)b)->order;
    return (first > second) - (first < second);
}

static void take_by_role(Order *order, const Lora *lora, bool (*wanted)(Role))
{
    order->count = 0;
    for (size_t i = 0; i < lora->file->count; i++)
        if (lora->members[i].module && wanted(lora->members[i].role))
            order->tensors[order->count++] = &lora->file->tensors[i];
    qsort(order->tensors, order->count, sizeof(Tensor *), compare_orders);
}

bool order_find(Order *order, const Lora *lora, const TensorFile *optimizer, const char *path, Arena *arena,
                Lines *warnings, Error *error)
{
    const TensorFile *file = lora->file;
    *order =
        (Order){arena_alloc(arena, file->count, sizeof(Tensor *)), 0, path ? "--order" : optimizer->path};
    bool *taken = arena_alloc(arena, file->count, sizeof *taken);
    if (!order->tensors || !taken)
        return fail_memory(error);
    size_t parameters = 0;
    for (size_t i = 0; i < optimizer->optimizer->count; i++)
        parameters += optimizer->optimizer->groups[i].count;
    if (path && !read_list(order, lora, path, taken, error))
        return false;
    if (!path && !take_stored_names(order, lora, optimizer->optimizer, taken, warnings)) {
        if (file->format != FORMAT_TORCH || json_get(file->metadata, RECIPE_METADATA_KEY))
            return fail(error,
                        "%s has lost the order in which its tensors were trained; --order FILE gives their "
                        "names, one on each line",
                        file->path);
        order->origin = file->path;
        if (optimizer->optimizer->count > 1)
            lines_add(warnings,
                      "the optimizer's %zu groups are taken to follow the order of %s; if they do not, as "
                      "with LoRA+, give --order",
                      optimizer->optimizer->count, file->path);
        take_by_role(order, lora, role_is_trained);
        if (order->count != parameters)
            take_by_role(order, lora, role_is_factor);
    }
    return order->count == parameters ||
           fail(error, "%s does not fit: it has %zu parameters, but %s has %zu%s", optimizer->path,
                parameters, order->origin, order->count,
                path ? " names" : "; if only some were trained, --order FILE names them");
}
