/* What the state of a PyTorch optimizer holds besides its tensors. */
#pragma once

#include "format/tensor_file.h"

typedef struct {
    double ess, weight_decay; /* NaN if absent */
    size_t count;             /* of its parameters */
    const int64_t *ids;       /* their keys under "state" */
    const char **names;       /* NULL unless the optimizer was given them */
} ParameterGroup;

typedef struct Optimizer {
    const char *prefix; /* of its tensors' names, where it is part of a training checkpoint */
    ParameterGroup *groups;
    size_t count;
    const Tensor *tensors; /* sorted by name: the file's, or beside a "state_dict" its own */
    size_t tensor_count;
} Optimizer;

/* A group's flat Hessian estimate, or that of one of its parameters; NULL if there is none. */
const Tensor *optimizer_group_hessian(const TensorFile *file, size_t group);
const Tensor *optimizer_parameter_hessian(const TensorFile *file, int64_t id);

bool optimizer_has_hessian(const TensorFile *file);

/* "IVON", "Adam or AdamW", or as much as can be told. */
const char *optimizer_kind(const TensorFile *file);
