/* The tensor table's columns, and one tensor's figures. */
#pragma once

#include "ui/draw.h"
#include "ui/tensors/data.h"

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
    const Entry *entry;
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
