/* How far apart some models are, tensor by tensor. The distances between all pairs settle every linear merge
 * of them, and unlike inner products they do not cancel when the models are nearly equal. */
#pragma once

#include "graph/pass.h"
#include "ops/plan.h"

/* A float tensor that all the models have, and that a merge would blend. */
typedef struct {
    const ModelTensor *entry; /* the first model's */
    int block;
} ComparedTensor;

/* It must not be moved while it is open. While one thread measures, another may read the sums that are done.
 */
typedef struct {
    const Model *models[MAX_COMPARED];
    int inputs;
    Blocks blocks;
    ComparedTensor *tensors; /* sorted by key */
    Reading *readings;       /* one for each */
    size_t count;
    atomic_bool exact;
    bool cached; /* no pass was needed */
    Plan plan;   /* has the warnings, and the models that it opened itself */
} ModelComparison;

/* Reads the headers of model files or builds recipes, and takes any sums in the cache. Call
 * comparison_close() whatever the result. */
bool comparison_open(ModelComparison *comparison, char *const *paths, int inputs, Error *error);

/* The same for files that are open, and outlive it. */
bool comparison_init(ModelComparison *comparison, const Model *const *models, int inputs, Error *error);
void comparison_close(ModelComparison *comparison);

/* Reads or computes all the weights, unless the sums are exact already. */
bool comparison_measure(ModelComparison *comparison, const Device *device, unsigned threads,
                        Progress *progress, Error *error);

const Distances *comparison_sums(const ModelComparison *comparison, size_t index);

/* The reading of a tensor in any spelling, or NULL. */
const Reading *comparison_find(const ModelComparison *comparison, const char *key);

/* One of the first model's tensors in each of the models. */
typedef struct {
    const Node *nodes[MAX_COMPARED]; /* NULL if it is not one to compare */
    int lacking;                     /* the first model without it; 0 if all have it */
} MatchedTensor;

/* An inpainting model's first convolution has extra channels. Only those that all the models have are taken,
 * by nodes that are added to the graph. */
bool comparison_match(const Model *const *models, int count, const ModelTensor *entry, int block,
                      Graph *graph, MatchedTensor *matched, Error *error);

/* The same pass and cache, for any readings of these models. */
bool comparison_read(const Model *const *models, int inputs, Reading *readings, size_t count,
                     const Device *device, unsigned threads, Progress *progress, Error *error);
