#include "ops/thin/uncertainty.h"

#include "base/json.h"
#include "ops/thin/posterior.h"
#include "stream/pass.h"

#include <math.h>

static void add_reading(Doubt *doubt, const Reading *reading)
{
    doubt->values += reading->count;
    doubt->deviations += reading->sums.distances.squares[0];
    doubt->weights += reading->sums.distances.squares[1];
}

static bool read_all(Uncertainty *uncertainty, const Lora *lora, const Precision *precisions,
                     const Effort *effort, Arena *arena, Error *error)
{
    Reading *readings = arena_alloc(arena, lora->file->count, sizeof *readings);
    if (!readings)
        return fail_memory(error);
    size_t count = 0;
    for (size_t i = 0; i < lora->file->count; i++) {
        const Tensor *tensor = &lora->file->tensors[i];
        if (precisions[i].hessian && dtype_is_computed(tensor->dtype))
            readings[count++] = (Reading){
                {posterior_deviations(&precisions[i]), source_from_file(lora->file, tensor, (Window){0})},
                .count = tensor->elements};
    }
    if (!pass_read(readings, count, 2, effort->device, effort->threads, &(Progress){0}, error))
        return false;
    for (const Reading *reading = readings; reading < readings + count; reading++) {
        const LoraModule *module = lora->members[reading->sources[1].tensor - lora->file->tensors].module;
        add_reading(&uncertainty->all, reading);
        if (module && module->block != NO_BLOCK)
            add_reading(&uncertainty->blocks[module->block], reading);
    }
    return true;
}

bool uncertainty_measure(Uncertainty *uncertainty, const Lora *lora, const char *path,
                         const Settings *settings, const Effort *effort, Lines *warnings, Error *error)
{
    TensorFile file;
    if (!tensor_file_open(&file, path, error))
        return false;
    const Precision *precisions = posterior_match(lora, &file, settings, &file.arena, warnings, error);
    bool ok = precisions && read_all(uncertainty, lora, precisions, effort, &file.arena, error);
    tensor_file_close(&file);
    return ok;
}

static const Doubt *doubt_at(const Uncertainty *uncertainty, const Blocks *blocks, int index,
                             const char **name)
{
    *name = index < blocks->count ? blocks->items[index].name : "total";
    return index < blocks->count ? &uncertainty->blocks[index] : &uncertainty->all;
}

static double typical(double squares, const Doubt *doubt)
{
    return sqrt(squares / (double)doubt->values);
}

void uncertainty_table(const Uncertainty *uncertainty, const Blocks *blocks, Lines *lines)
{
    lines_add(lines, "%-8s %7s %10s %10s %8s  (root mean squares)", "block", "values", "deviation", "weight",
              "ratio");
    for (int i = 0; i <= blocks->count; i++) {
        const char *name;
        const Doubt *doubt = doubt_at(uncertainty, blocks, i, &name);
        if (doubt->values)
            lines_add(lines, "%-8s %7s %10.3g %10.3g %7.1f%%", name, format_count(doubt->values).text,
                      typical(doubt->deviations, doubt), typical(doubt->weights, doubt),
                      100 * sqrt(doubt->deviations / doubt->weights));
    }
}

cJSON *uncertainty_to_json(const Uncertainty *uncertainty, const Blocks *blocks)
{
    cJSON *list = cJSON_CreateArray();
    bool ok = list != NULL;
    for (int i = 0; ok && i <= blocks->count; i++) {
        const char *name;
        const Doubt *doubt = doubt_at(uncertainty, blocks, i, &name);
        cJSON *item = doubt->values ? cJSON_CreateObject() : NULL;
        ok = !doubt->values ||
             (json_push(list, item) && json_put(item, "name", cJSON_CreateString(name)) &&
              json_put(item, "values", json_exact_number((double)doubt->values)) &&
              json_put(item, "deviation", json_exact_number(typical(doubt->deviations, doubt))) &&
              json_put(item, "weight", json_exact_number(typical(doubt->weights, doubt))));
    }
    return json_finish(list, ok);
}
