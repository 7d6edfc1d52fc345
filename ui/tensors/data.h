/* What the tensor table shows, read in the background: each model's statistics, their survey if there are
 * several, and a sample of the selected tensor. */
#pragma once

#include "ops/survey/forecast.h"
#include "ops/survey/spread.h"
#include "ui/surveyor.h"

enum {
    HISTOGRAM_SAMPLE = 1 << 16
};

/* The values of one tensor in each model that is shown, and then in the result. */
typedef struct {
    Chore chore;
    unsigned serial; /* goes up with each tensor */
    int model;
    size_t entry;
    ptrdiff_t shared; /* its index in the survey, or -1 if only `model` has it */
    size_t count;
    float values[(MAX_TERMS + 1) * HISTOGRAM_SAMPLE];
} TensorSample;

typedef struct {
    Surveyor surveyor; /* for one model, only its `models` are used */
    atomic_bool ready; /* and so the screen may read what follows */
    Blocks blocks;
    int *assigned[MAX_TERMS];
    Spreads spreads[MAX_TERMS];
    Mix mix;

    Chores *chores;
    TensorSample *sample; /* NULL until one is asked for */
} TensorData;

/* `mix` is for several models. NULL when memory runs out. */
TensorData *tensor_data_start(Chores *chores, const char *const *paths, int count, const Mix *mix,
                              const Settings *settings);

void tensor_data_drop(TensorData *data);

const Model *tensor_data_model(const TensorData *data, int model);

/* The index in the survey, or -1. */
ptrdiff_t tensor_data_shared(const TensorData *data, int model, size_t entry);

/* NULL until that tensor's sample has been read, which this starts. */
const TensorSample *tensor_data_sample(TensorData *data, int model, size_t entry);
