#include "ui/tensors/data.h"

#include "base/thread.h"

#include <stdlib.h>

enum {
    SAMPLE_RUNS = 64
};

const Model *tensor_data_model(const TensorData *data, int model)
{
    return &data->surveyor.survey.models[model];
}

static bool open_models(TensorData *data, Error *error)
{
    Surveyor *surveyor = &data->surveyor;
    Survey *survey = &surveyor->survey;
    if (surveyor->paths.count > 1 ? !surveyor_open(surveyor, error)
                                  : !model_open(survey->models, surveyor->paths.items[0], error))
        return false;
    survey->inputs = (int)surveyor->paths.count;
    Family family = survey->inputs > 1 ? survey->blocks.family : family_first(survey->models[0].families);
    for (int k = survey->inputs - 1; k >= 0; k--) {
        if (!(data->assigned[k] = calloc(survey->models[k].count + 1, sizeof(int))))
            return fail_memory(error);
        if (!model_blocks(&survey->models[k], family, &data->blocks, data->assigned[k], error) ||
            !spreads_open(&data->spreads[k], &survey->models[k], error))
            return false;
    }
    return true;
}

static bool run(Chore *chore, Error *error)
{
    TensorData *data = (TensorData *)chore;
    Device device;
    if (!open_models(data, error))
        return false;
    data->ready = true;
    wake_signal(chore->wake_fd);
    int inputs = data->surveyor.survey.inputs;
    bool ok = device_open(&device, data->surveyor.device, error);
    for (int k = 0; ok && k < inputs; k++)
        ok = spreads_measure(&data->spreads[k], &device, 0, &chore->progress, error) &&
             (k > 0 || inputs == 1 || surveyor_measure(&data->surveyor, error));
    return ok;
}

static void destroy(Chore *chore)
{
    TensorData *data = (TensorData *)chore;
    for (int k = 0; k < MAX_TERMS; k++) {
        spreads_close(&data->spreads[k]);
        free(data->assigned[k]);
    }
    surveyor_destroy(chore);
}

TensorData *tensor_data_start(Chores *chores, const char *const *paths, int count, const Mix *mix,
                              const Settings *settings)
{
    TensorData *data = surveyor_new(sizeof *data, paths, count, settings);
    if (!data)
        return NULL;
    if (mix)
        data->mix = *mix;
    data->chores = chores;
    data->surveyor.chore.run = run;
    data->surveyor.chore.destroy = destroy;
    chore_start(chores, &data->surveyor.chore);
    return data;
}

void tensor_data_drop(TensorData *data)
{
    chore_drop((Chore *)data->sample);
    chore_drop(&data->surveyor.chore);
}

ptrdiff_t tensor_data_shared(const TensorData *data, int model, size_t entry)
{
    const Survey *survey = &data->surveyor.survey;
    return survey->inputs > 1 ? survey_find(survey, survey->models[model].entries[entry].key) : -1;
}

static bool read_sample(Chore *chore, Error *error)
{
    const TensorData *data = (TensorData *)chore->source;
    TensorSample *sample = (TensorSample *)chore;
    const Survey *survey = &data->surveyor.survey;
    const Reading *reading = sample->shared < 0 ? &data->spreads[sample->model].readings[sample->entry]
                                                : &survey->readings[sample->shared];
    size_t runs = reading->count > HISTOGRAM_SAMPLE ? SAMPLE_RUNS : 1;
    sample->count = LESSER(reading->count, HISTOGRAM_SAMPLE);
    int inputs = sample->shared < 0 ? 1 : survey->inputs;
    for (int k = 0; k < inputs; k++)
        if (!pass_sample(&reading->sources[k], reading->count, runs, sample->count / runs,
                         sample->values + (size_t)k * sample->count, error))
            return false;
    return sample->shared < 0 ||
           forecast_values(survey, &data->mix, (size_t)sample->shared, sample->values, sample->count,
                           sample->values + (size_t)inputs * sample->count) ||
           fail_memory(error);
}

/* A sample that comes this fast is waited for, so that the plot does not flicker. */
const TensorSample *tensor_data_sample(TensorData *data, int model, size_t entry)
{
    enum {
        QUICK_MILLISECONDS = 3
    };
    TensorSample *sample = data->sample ? data->sample : (data->sample = calloc(1, sizeof *sample));
    if (!sample || !chore_is_over(&sample->chore))
        return NULL;
    if (!sample->serial || sample->model != model || sample->entry != entry) {
        sample->chore.run = read_sample;
        sample->chore.source = &data->surveyor.chore;
        sample->serial++;
        sample->model = model;
        sample->entry = entry;
        sample->shared = tensor_data_shared(data, model, entry);
        chore_start(data->chores, &sample->chore);
    }
    return chore_wait(&sample->chore, QUICK_MILLISECONDS) ? sample : NULL;
}
