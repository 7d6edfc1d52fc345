/* How far apart some models are, tensor by tensor. The distances between all pairs settle every linear merge
 * of them, and unlike inner products they do not cancel when the models are nearly equal. */
#pragma once

#include "model/model.h"
#include "stream/pass.h"

/* A float tensor that all the models have, and that a merge would blend. */
typedef struct {
    const Entry *entry; /* the first model's */
    int block;
    float *sample; /* `sample_count` values of each model in turn */
    size_t sample_count;
    Distances estimate; /* the sample's sums, scaled up to the tensor */
} Shared;

/* It must not be moved while it is open. While one thread samples and measures, another may read the sums. */
typedef struct {
    Model models[MAX_COMPARED];
    int inputs;
    Blocks blocks;
    Shared *tensors;   /* sorted by key */
    Reading *readings; /* one for each */
    size_t count;
    Lines warnings;
    bool partial; /* some of the first model's weights are missing from another */
    atomic_bool sampled, exact;
    bool cached; /* no pass was needed */
    Arena arena;
} Survey;

/* Reads the headers, and any sums in the cache. Call survey_close() whatever the result. */
bool survey_open(Survey *survey, char *const *paths, int inputs, Error *error);
void survey_close(Survey *survey);

/* Reads a few thousandths of the weights, for estimates. */
bool survey_sample(Survey *survey, const Progress *progress, Error *error);

/* Reads all of them, unless the sums are exact already. */
bool survey_measure(Survey *survey, const Device *device, unsigned threads, Progress *progress, Error *error);

/* The exact sums if they are there yet, or else the estimate, or else NULL. */
const Distances *survey_sums(const Survey *survey, size_t index);

/* The index of a tensor, or -1. */
ptrdiff_t survey_find(const Survey *survey, const char *key);

/* The same pass and cache, for any readings of these models. */
bool survey_read(const Model *const *models, int inputs, Reading *readings, size_t count,
                 const Device *device, unsigned threads, Progress *progress, Error *error);
