/* What the files of the tensor table share: its data, rows and histogram. */
#pragma once

#include "analysis/recipe_preview.h"
#include "analysis/tensor_stats.h"
#include "ui/core/task.h"
#include "ui/term/draw.h"

enum {
    HISTOGRAM_SAMPLE = 1 << 16
};

/* The values of one tensor in each model that is shown, and then in the result. */
typedef struct {
    Task task;
    unsigned serial; /* goes up with each tensor */
    int model;
    size_t entry;
    bool shared; /* or else there are only the values of `model` */
    size_t count;
    float values[(MAX_TERMS + 1) * HISTOGRAM_SAMPLE];
} TensorSample;

/* What the table shows, read in the background: each model's statistics, the estimates if there is a recipe,
 * and a sample of the selected tensor. */
typedef struct {
    Task task;
    char *path; /* of a lone model; or else NULL, and there is a recipe */
    Recipe recipe;
    PreviewFocus focus;
    DeviceChoice device;

    atomic_bool ready;     /* and so the screen may read what follows */
    RecipePreview preview; /* for a lone model, only its plan is used */
    const Model *models[MAX_TERMS];
    int count;
    Blocks blocks;
    int *assigned[MAX_TERMS];
    ModelStats stats[MAX_TERMS];
    MergeEstimate *early, *late;            /* before the pass and after it, for the first model's entries */
    const MergeEstimate *_Atomic estimates; /* the better of those that is complete, or NULL */

    TensorSample *sample; /* NULL until one is asked for */
} TensorData;

/* For a path or a recipe. The settings name the device. */
TensorData *tensor_data_start(App *app, const char *path, const Recipe *recipe, PreviewFocus focus,
                              const Settings *settings);

void tensor_data_drop(TensorData *data);

/* Without values if the tensor is not compared, or not yet. */
MergeEstimate tensor_data_estimate(const TensorData *data, int model, size_t entry);

/* NULL until that tensor's sample has been read, which this starts. */
const TensorSample *tensor_data_sample(TensorData *data, int model, size_t entry);

typedef enum {
    COLUMN_NAME,
    COLUMN_SHAPE,
    COLUMN_DTYPE,
    COLUMN_MEAN,
    COLUMN_STD,
    COLUMN_MIN,
    COLUMN_MAX,
    COLUMN_NORM,
    COLUMN_ZEROS,
    COLUMN_NAN,
    COLUMN_INF,
    COLUMN_APART, /* this and what follows need several models */
    COLUMN_COSINE,
    COLUMN_MOVED,
    COLUMN_COUNT
} Column;

typedef struct {
    const ModelTensor *entry;
    double values[COLUMN_COUNT]; /* NaN where unknown; the shape's is the number of elements */
    bool estimated;
} TensorRow;

TensorRow tensor_row(const TensorData *data, int model, size_t index);
const char *column_title(Column column);
int columns_in_use(const TensorData *data);

/* Those that fit, as bits. `wanted` always does. */
unsigned columns_that_fit(const TensorData *data, int width, Column wanted);

/* A NULL row draws the heading. */
void tensor_row_draw(Pen *pen, const TensorRow *row, unsigned shown, Column sorted);

/* Each model's figures for the tensor, and the distances. Returns the rows that it took. */
int tensor_facts_draw(Rect area, const TensorData *data, int model, size_t index);

enum {
    MAX_BINS = 400
};

/* The counts, kept from one frame to the next. A zeroed BinCounts has none. */
typedef struct {
    unsigned serial; /* these three say what was counted */
    int width;
    bool changes;
    int bins, tallest; /* no bins if there is nothing to plot */
    double low, high;
    int counts[MAX_TERMS + 1][MAX_BINS];
} BinCounts;

/* The result as bars, with each model's outline over it; or with `changes`, each one minus A. */
void histogram_draw(BinCounts *histogram, Rect area, const TensorSample *sample, int inputs, bool changes);
