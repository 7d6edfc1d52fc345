/* Reads the models, their statistics and a tensor's sample in the background. */
#include "ui/screens/tensors/internal.h"

#include "base/memory.h"
#include "model/schemes.h"
#include "recipe/chain.h"

#include <stdlib.h>

enum {
    SAMPLE_RUNS = 64
};

static bool open_models(TensorData *data, const Device *device, Error *error)
{
    RecipePreview *preview = &data->preview;
    RunContext context = {.device = device, .progress = &data->task.progress};
    preview->plan.allowed = ALLOW_ALL;
    if (data->path ? !(data->models[0] = recipe_open_model(&preview->plan, data->path, error)) ||
                         !plan_analyse(&preview->plan, &context, NULL, NULL, error)
                   : !recipe_preview_build(preview, &data->recipe, data->focus, context.progress, error))
        return false;
    data->count = data->path ? 1 : preview->merge.inputs;
    Family family = data->path ? family_first(data->models[0]->families) : preview->figures.family;
    for (int k = data->count - 1; k >= 0; k--) {
        const Model *model = data->models[k] = data->path ? data->models[0] : preview->merge.models[k];
        data->assigned[k] = xcalloc(model->count, sizeof(int));
        model_blocks_in(model, family, data->path ? SCHEME_OWN : preview->figures.scheme, &data->blocks,
                        data->assigned[k]);
        model_stats_open(&data->stats[k], model);
    }
    return true;
}

static bool estimate_all(TensorData *data, MergeEstimate **estimates, Error *error)
{
    const Model *first = data->models[0];
    *estimates = xcalloc(first->count, sizeof **estimates);
    for (size_t i = 0; i < first->count; i++)
        if (!progress_check(&data->task.progress, error) ||
            !merge_estimate_tensor(&data->preview.merge, &first->entries[i], data->assigned[0][i],
                                   &(*estimates)[i], error))
            return false;
    data->estimates = *estimates;
    task_wake(&data->task);
    return true;
}

static bool run(Task *task, Error *error)
{
    TensorData *data = (TensorData *)task;
    Device cpu, device;
    if (!device_open(&cpu, (DeviceChoice){0}, error) || !open_models(data, &cpu, error))
        return false;
    data->ready = true;
    task_wake(task);
    bool ok =
        (data->path || estimate_all(data, &data->early, error)) && device_open(&device, data->device, error);
    for (int k = 0; ok && k < data->count; k++)
        ok = model_stats_measure(&data->stats[k], &device, 0, &task->progress, error) &&
             (k > 0 || data->path ||
              (recipe_preview_measure(&data->preview, data->device, &task->progress, error) &&
               estimate_all(data, &data->late, error)));
    return ok;
}

static void destroy(Task *task)
{
    TensorData *data = (TensorData *)task;
    for (int k = 0; k < MAX_TERMS; k++) {
        model_stats_close(&data->stats[k]);
        free(data->assigned[k]);
    }
    recipe_preview_free(&data->preview);
    recipe_free(&data->recipe);
    free(data->early);
    free(data->late);
    free(data->path);
}

TensorData *tensor_data_start(App *app, const char *path, const Recipe *recipe, PreviewFocus focus,
                              const Settings *settings)
{
    static const TaskType type = {.run = run, .destroy = destroy};
    TensorData *data = task_new(&type, sizeof *data, NULL);
    if (path)
        data->path = xstrdup(path);
    else
        recipe_copy(&data->recipe, recipe);
    data->focus = focus;
    Error ignored; /* settings hold only valid values */
    device_parse(settings_text(settings, "device"), &data->device, &ignored);
    task_start(app, &data->task);
    return data;
}

void tensor_data_drop(TensorData *data)
{
    task_drop((Task *)data->sample);
    task_drop(&data->task);
}

/* The same tensor among the first model's entries, or -1. */
static ptrdiff_t index_in_first(const TensorData *data, int model, size_t entry)
{
    const ModelTensor *found = model_find(data->models[0], data->models[model]->entries[entry].key);
    return found ? found - data->models[0]->entries : -1;
}

MergeEstimate tensor_data_estimate(const TensorData *data, int model, size_t entry)
{
    const MergeEstimate *estimates = data->estimates;
    ptrdiff_t index = estimates ? index_in_first(data, model, entry) : -1;
    return index < 0 ? (MergeEstimate){0} : estimates[index];
}

static bool read_sample(Task *task, Error *error)
{
    const TensorData *data = (TensorData *)task->source;
    TensorSample *sample = (TensorSample *)task;
    ptrdiff_t index = data->path ? -1 : index_in_first(data, sample->model, sample->entry);
    Graph graph = {0};
    Sampler sampler = {0};
    MatchedTensor matched = {0};
    bool ok = index < 0 ||
              comparison_match(data->preview.merge.models, data->count + 1, &data->models[0]->entries[index],
                               data->assigned[0][index], &graph, &matched, error);
    const Reading *own = &data->stats[sample->model].readings[sample->entry];
    sample->shared = matched.nodes[0] != NULL;
    uint64_t count = sample->shared ? matched.nodes[0]->count : own->count;
    size_t runs = count > HISTOGRAM_SAMPLE ? SAMPLE_RUNS : 1;
    sample->count = MIN(count, HISTOGRAM_SAMPLE);
    if (ok && count) {
        Program program = program_compile(sample->shared ? matched.nodes : own->nodes,
                                          sample->shared ? (size_t)data->count + 1 : 1, &graph.arena);
        ok = sampler_run(&sampler, &program, (SampleShape){runs, sample->count / runs, false}, sample->values,
                         error);
    }
    sampler_free(&sampler);
    graph_free(&graph);
    return ok;
}

/* A sample that comes this fast is waited for, so that the plot does not flicker. */
const TensorSample *tensor_data_sample(TensorData *data, int model, size_t entry)
{
    enum {
        QUICK_MILLISECONDS = 3
    };
    static const TaskType type = {.run = read_sample};
    if (!data->sample)
        data->sample = task_new(&type, sizeof *data->sample, NULL);
    TensorSample *sample = data->sample;
    if (!task_is_over(&sample->task))
        return NULL;
    if (!sample->serial || sample->model != model || sample->entry != entry) {
        sample->task.source = &data->task;
        sample->serial++;
        sample->model = model;
        sample->entry = entry;
        task_start(data->task.app, &sample->task);
    }
    return task_wait(&sample->task, QUICK_MILLISECONDS) ? sample : NULL;
}
