#include "ops/survey/spread.h"

#include "ops/survey/cache.h"
#include "ops/survey/survey.h"

#include <math.h>
#include <stdlib.h>

static bool is_readable(const Tensor *tensor)
{
    return dtype_decode(tensor->dtype, 0, &(double){0});
}

bool spreads_open(Spreads *spreads, const Model *model, Error *error)
{
    *spreads = (Spreads){.model = model, .readings = calloc(model->count + 1, sizeof(Reading))};
    if (!spreads->readings)
        return fail_memory(error);
    for (size_t i = 0; i < model->count; i++) {
        const Tensor *tensor = model->entries[i].tensor;
        spreads->readings[i].count = is_readable(tensor) ? tensor->elements : 0;
        spreads->readings[i].sources[0] = source_of_numbers(&model->file, tensor);
    }
    spreads->cached = cache_load(&model, 1, spreads->readings, model->count);
    return true;
}

bool spreads_measure(Spreads *spreads, const Device *device, unsigned threads, Progress *progress,
                     Error *error)
{
    return spreads->cached || survey_read(&spreads->model, 1, spreads->readings, spreads->model->count,
                                          device, threads, progress, error);
}

void spreads_close(Spreads *spreads)
{
    free(spreads->readings);
    *spreads = (Spreads){0};
}

bool spreads_get(const Spreads *spreads, size_t index, Spread *spread)
{
    if (!spreads->readings || !spreads->readings[index].done ||
        !is_readable(spreads->model->entries[index].tensor))
        return false;
    const Moments *sums = &spreads->readings[index].sums.moments;
    *spread = (Spread){NAN, NAN, NAN, NAN, 0, sums->zeros, sums->nan, sums->inf};
    if (sums->count == 0)
        return true;
    double count = (double)sums->count, shift = sums->sum / count;
    spread->mean = sums->pivot + shift;
    spread->std = sqrt(fmax(sums->squares / count - shift * shift, 0));
    spread->least = sums->least;
    spread->most = sums->most;
    spread->norm = sqrt(count) * hypot(spread->mean, spread->std);
    return true;
}
