/* Evaluates a graph on a sample of its leaves, which stays in memory for the next graph over the same files.
 */
#pragma once

#include "graph/evaluator.h"
#include "graph/pass.h"

/* Runs of values that are spread evenly over a tensor. They fit in it without overlap. */
typedef struct {
    size_t runs, length;
    bool whole_rows; /* the runs are rows of that length */
} SampleShape;

/* A few thousandths of a tensor that has `count` values, in a model that has that many tensors. */
SampleShape sample_shape(uint64_t count, size_t tensors);

/* A zeroed Sampler is ready. It must not be moved once it is used, and the files must outlive it. */
typedef struct {
    uint64_t generation;      /* to be raised when a LoRA that is computed may have changed */
    struct KeptSample *slots; /* a hash table */
    size_t slot_count, kept;
    Arena arena;
    HostEvaluator host;
    SampleShape shape; /* of the program that is running */
    float *values;     /* room for its outputs */
    size_t capacity;
} Sampler;

/* Gives each output's sample in turn. A method that needs a whole tensor takes the sample for one. */
bool sampler_run(Sampler *sampler, const Program *program, SampleShape shape, float *out, Error *error);

/* The sums of those samples, for up to MAX_COMPARED outputs. */
bool sampler_compare(Sampler *sampler, const Program *program, SampleShape shape, Distances *sums,
                     Error *error);

/* The same for a reading that outlives the sampler. They are found only once. */
const Distances *sampler_compare_reading(Sampler *sampler, const Reading *reading, int inputs,
                                         SampleShape shape, Error *error);

void sampler_free(Sampler *sampler);
