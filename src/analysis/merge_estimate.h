/* How far a computed model lies from some others, without computing it. */
#pragma once

#include "analysis/comparison.h"
#include "analysis/sampler.h"
#include "base/text.h"

enum {
    MAX_MEASURED = 8, /* models whose distances are used */
    MAX_COMPARISONS = PAIR(0, MAX_MEASURED / 2)
};

/* Sums of squares over some tensors. */
typedef struct {
    uint64_t values;
    Distances inputs;
    double to[MAX_TERMS];  /* from the result to each input */
    bool estimated;        /* some of these are from a sample */
    bool inputs_estimated; /* `inputs` are */
    bool partial;          /* a tensor is left out, since an input lacks it */
} MergeEstimate;

/* What is to be estimated. The inputs are usually those of some step on the way to the result. */
typedef struct {
    const Model *models[MAX_COMPARED]; /* the inputs, and then the result */
    int inputs;
    const ModelComparison
        *comparisons; /* of the models that all those are made of, as far as there are any */
    size_t comparison_count;
    Sampler *sampler;
} EstimatedMerge;

/* For one of the first input's tensors. One that is not compared has no values. */
bool merge_estimate_tensor(const EstimatedMerge *merge, const ModelTensor *entry, int block,
                           MergeEstimate *estimate, Error *error);

/* For each of the blocks that are `wanted`, or with NULL for all. */
bool merge_estimate_blocks(const EstimatedMerge *merge, Family family, BlockScheme scheme, const bool *wanted,
                           MergeEstimate blocks[MAX_BLOCKS], const Progress *progress, Error *error);

void merge_estimate_add(MergeEstimate *sum, const MergeEstimate *more);
MergeEstimate merge_estimate_total(const MergeEstimate *blocks, int count);

/* These take roots. */
double distances_norm(const Distances *sums, int input);
double distances_between(const Distances *sums, int first, int second);
double distances_cosine(const Distances *sums, int first, int second); /* NaN beside a zero */
double merge_estimate_distance(const MergeEstimate *estimate, int input);

/* "2.6%", of the first input's norm. */
Label merge_estimate_percent(const MergeEstimate *estimate, double distance);

/* The squared norm of a sum of the inputs. It keeps its digits if the weights add up to about 0. */
double distances_of_sum(const Distances *sums, const double *weights, int inputs);
