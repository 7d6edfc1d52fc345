/* What a header says about one tensor, in an input or an output. */
#pragma once

#include "tensor/dtype.h"

#include <stdint.h>

enum {
    MAX_RANK = 8,
    MAX_TENSORS = 200000
};

typedef struct Tensor {
    const char *name;
    Dtype dtype;
    unsigned rank;
    uint64_t shape[MAX_RANK];
    uint64_t elements, bytes; /* set by tensor_measure() */
    uint64_t offset;          /* from the start of the file */
    const struct Node *value; /* in a model and in an output: where its values come from */

    /* An input's tensor may have any of these. */
    size_t order;                   /* among the tensors as the file lists them */
    const struct TensorFile *shard; /* the file that holds it */
    const uint64_t *strides;        /* in elements, if they do not follow each other */
    const struct Tensor *scale;     /* each of whose elements multiplies an equal run of this one's */
} Tensor;

/* False if the size overflows or is not a whole number of bytes. */
bool tensor_measure(Tensor *tensor);
bool tensor_same_shape(const Tensor *a, const Tensor *b);

typedef struct {
    char text[MAX_RANK * 21];
} ShapeLabel;

/* "320x4x3x3" or "scalar". */
ShapeLabel tensor_shape_label(const Tensor *tensor);
