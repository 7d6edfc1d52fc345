/* Carrying an input's tensors over into a step's result, as most operations do with some or all of them. */
#pragma once

#include "ops/operation.h"

/* Starts a result that has the model's metadata, config and way of naming, but no tensors yet. */
ModelNode *copy_start(Step *step, const Model *model);

#define PRUNE_OPTION                                                                                         \
    {                                                                                                        \
        .name = "prune", .type = OPTION_FLAG, .flags = OPTION_STORED,                                        \
        .help = "drop EMA weights and optimizer state"                                                       \
    }

/* Whether a tensor is left out, as training's leftovers are with --prune. It is counted. */
bool copy_drops(Step *step, const ModelTensor *entry);

/* What --dtype makes of a weight that would otherwise be `kept`, as far as its family allows. */
Dtype copy_dtype(const Step *step, const char *key, const Tensor *tensor, Dtype kept);

/* Adds a tensor in the dtype that --dtype makes of `kept`. */
bool copy_tensor_as(Step *step, const char *name, const Model *from, const ModelTensor *entry, Dtype kept,
                    Error *error);

/* The same under its own key and in its own dtype. Wrong position_ids are repaired. */
bool copy_tensor(Step *step, const Model *from, const ModelTensor *entry, Error *error);
