/* Each tensor's mean, deviation and range, from one cached pass over the model. */
#include "analysis/tensor_stats.h"

#include "analysis/comparison.h"
#include "analysis/internal.h"
#include "base/memory.h"
#include "graph/leaves.h"

#include <math.h>
#include <stdlib.h>

static bool is_readable(const Tensor *tensor)
{
    return dtype_decode(tensor->dtype, 0, &(double){0});
}

void model_stats_open(ModelStats *model_stats, const Model *model)
{
    *model_stats = (ModelStats){.model = model, .readings = xcalloc(model->count + 1, sizeof(Reading))};
    for (size_t i = 0; i < model->count; i++) {
        const Tensor *tensor = model->entries[i].tensor;
        model_stats->readings[i].count = is_readable(tensor) ? tensor->elements : 0;
        model_stats->readings[i].nodes[0] = node_of_numbers(&model_stats->graph, tensor);
    }
    model_stats->cached = cache_load(&model, 1, model_stats->readings, model->count);
}

bool model_stats_measure(ModelStats *model_stats, const Device *device, unsigned threads, Progress *progress,
                         Error *error)
{
    return model_stats->cached ||
           comparison_read(&model_stats->model, 1, model_stats->readings, model_stats->model->count, device,
                           threads, progress, error);
}

void model_stats_close(ModelStats *model_stats)
{
    graph_free(&model_stats->graph);
    free(model_stats->readings);
    *model_stats = (ModelStats){0};
}

bool model_stats_get(const ModelStats *model_stats, size_t index, TensorStats *stats)
{
    if (!model_stats->readings || !model_stats->readings[index].done ||
        !is_readable(model_stats->model->entries[index].tensor))
        return false;
    const Moments *sums = &model_stats->readings[index].sums.moments;
    *stats = (TensorStats){NAN, NAN, NAN, NAN, 0, sums->zeros, sums->nan, sums->inf};
    if (sums->count == 0)
        return true;
    /* The sums are taken around a pivot, so that a large mean does not cancel the variance. */
    double count = (double)sums->count, shift = sums->sum / count;
    stats->mean = sums->pivot + shift;
    stats->std = sqrt(fmax(sums->squares / count - shift * shift, 0));
    stats->least = sums->least;
    stats->most = sums->most;
    stats->norm = sqrt(count) * hypot(stats->mean, stats->std);
    return true;
}
