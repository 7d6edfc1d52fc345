/* Where a flow's elements come from. A source hides how they are stored. */
#pragma once

#include "format/tensor_file.h"

typedef struct Source Source;

struct Source {
    /* Delivers `count` elements from `first`, counted from the start of the flow. Called from many threads.
     */
    bool (*read)(const Source *source, uint64_t first, size_t count, void *out, Error *error);
    Dtype dtype;
    const void *origin; /* these two mean what `read` takes them to mean */
    uint64_t start;
};

/* A tensor's elements from `first` on. A dtype that is not computed on is delivered as bytes. */
Source source_from_file(const TensorFile *file, const Tensor *tensor, uint64_t first);

/* Bytes that outlive the job. */
Source source_from_bytes(const void *bytes);

/* A tensor streams in units of this type, and has this many. */
Dtype stream_unit(Dtype dtype);
uint64_t stream_length(const Tensor *tensor);
