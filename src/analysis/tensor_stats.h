/* The statistics of each of one model's tensors. */
#pragma once

#include "graph/pass.h"
#include "model/model.h"

/* Over the finite values; NaN where there are none, but for the norm. */
typedef struct {
    double mean, std, least, most, norm;
    uint64_t zeros, nan, inf;
} TensorStats;

/* A zeroed ModelStats is empty. While one thread measures, another may call model_stats_get(). */
typedef struct {
    const Model *model;
    Reading *readings; /* one for each entry */
    bool cached;
    Graph graph;
} ModelStats;

/* Takes any sums in the cache, and reads no weights. */
void model_stats_open(ModelStats *model_stats, const Model *model);
bool model_stats_measure(ModelStats *model_stats, const Device *device, unsigned threads, Progress *progress,
                         Error *error);
void model_stats_close(ModelStats *model_stats);

/* False if the entry is not measured yet, or its dtype holds no real numbers that can be read. */
bool model_stats_get(const ModelStats *model_stats, size_t index, TensorStats *stats);
