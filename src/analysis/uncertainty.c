/* Compares the posterior's deviations, which an optimizer's Hessian gives, with the weights themselves. */
#include "analysis/uncertainty.h"

#include "base/json.h"
#include "graph/pass.h"
#include "ops/prune/posterior.h"

#include <math.h>

static void add_reading(PosteriorStats *stats, const Reading *reading)
{
    stats->values += reading->count;
    stats->deviations += reading->sums.distances.squares[0];
    stats->weights += reading->sums.distances.squares[1];
}

static bool read_all(Uncertainty *uncertainty, const Lora *lora, const Precision *precisions,
                     const RunContext *context, Graph *graph, Error *error)
{
    Reading *readings = arena_alloc(&graph->arena, lora->file->count, sizeof *readings);
    for (size_t i = 0; i < lora->file->count; i++) {
        const Tensor *tensor = &lora->file->tensors[i];
        if (precisions[i].hessian && dtype_is_computable(tensor->dtype))
            readings[i] = (Reading){{posterior_deviations(graph, &precisions[i]), tensor->value},
                                    .count = tensor->elements};
    }
    if (!pass_read(readings, lora->file->count, 2, context->device, context->threads, &(Progress){0}, error))
        return false;
    for (const Reading *reading = readings; reading < readings + lora->file->count; reading++) {
        const LoraModule *module = lora->members[reading - readings].module;
        add_reading(&uncertainty->all, reading);
        if (module && module->block != NO_BLOCK)
            add_reading(&uncertainty->blocks[module->block], reading);
    }
    return true;
}

bool uncertainty_measure(Uncertainty *uncertainty, const Lora *lora, const char *path,
                         const Settings *settings, const RunContext *context, Lines *warnings, Error *error)
{
    Model model;
    if (!model_open(&model, path, error))
        return false;
    const Precision *precisions = posterior_match(lora, &model.file, settings, &model.graph.arena,
                                                  (Allowed){1U << ALLOW_PARTIAL, warnings}, error);
    bool ok = precisions && read_all(uncertainty, lora, precisions, context, &model.graph, error);
    model_close(&model);
    return ok;
}

/* The index past the last block stands for the total. */
static const PosteriorStats *stats_at(const Uncertainty *uncertainty, const Blocks *blocks, int index,
                                      const char **name)
{
    *name = index < blocks->count ? blocks->items[index].name : "total";
    return index < blocks->count ? &uncertainty->blocks[index] : &uncertainty->all;
}

static double root_mean_square(double squares, const PosteriorStats *stats)
{
    return sqrt(squares / (double)stats->values);
}

void uncertainty_table(const Uncertainty *uncertainty, const Blocks *blocks, Lines *lines)
{
    lines_add(lines, "%-8s %7s %10s %10s %8s  (root mean squares)", "block", "values", "deviation", "weight",
              "ratio");
    for (int i = 0; i <= blocks->count; i++) {
        const char *name;
        const PosteriorStats *stats = stats_at(uncertainty, blocks, i, &name);
        if (stats->values)
            lines_add(lines, "%-8s %7s %10.3g %10.3g %7.1f%%", name, format_count(stats->values).text,
                      root_mean_square(stats->deviations, stats), root_mean_square(stats->weights, stats),
                      100 * sqrt(stats->deviations / stats->weights));
    }
}

cJSON *uncertainty_to_json(const Uncertainty *uncertainty, const Blocks *blocks)
{
    cJSON *list = cJSON_CreateArray();
    for (int i = 0; i <= blocks->count; i++) {
        const char *name;
        const PosteriorStats *stats = stats_at(uncertainty, blocks, i, &name);
        if (!stats->values)
            continue;
        cJSON *item = cJSON_CreateObject();
        cJSON_AddItemToArray(list, item);
        cJSON_AddStringToObject(item, "name", name);
        json_add_number(item, "values", (double)stats->values);
        json_add_number(item, "deviation", root_mean_square(stats->deviations, stats));
        json_add_number(item, "weight", root_mean_square(stats->weights, stats));
    }
    return list;
}
