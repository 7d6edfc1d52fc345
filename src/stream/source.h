/* Where a flow's elements come from. A source hides how they are stored. */
#pragma once

#include "format/tensor_file.h"

/* Which of a tensor's elements a flow's are: from `first` on or, given a `run`, that many from every
 * `stride`, such as some of each row's columns. */
typedef struct {
    uint64_t first, run, stride;
} Window;

/* Returns where the flow's element `index` lies, and cuts `count` down to those that follow it directly. */
uint64_t window_locate(Window window, uint64_t index, size_t *count);

typedef struct Source Source;

struct Source {
    /* Delivers `count` elements from `first`, counted from the start of the flow. Many threads call it. */
    bool (*read)(const Source *source, uint64_t first, size_t count, void *out, Error *error);
    Dtype dtype;
    const void *origin; /* these mean what `read` takes them to mean */
    const Tensor *tensor;
    Window window;
    const struct Reorder *reorder;
    uint64_t key;
};

/* A dtype that is not computed on is delivered as bytes, and a tensor with a scale as F32. */
Source source_from_file(const TensorFile *file, const Tensor *tensor, Window window);

/* For any dtype that dtype_decode() knows: those that are not computed on come as F64. */
Source source_of_numbers(const TensorFile *file, const Tensor *tensor);

/* Each value multiplies a run of a tensor's elements, in turn and then from the first again. They may be
 * filled in after the plan is made. */
typedef struct {
    const TensorFile *file;
    const double *values;
    uint64_t count, run;
} Multipliers;

/* For a computed dtype. Delivers F32, or F64 for F64. */
Source source_multiplied(const Tensor *tensor, const Multipliers *multipliers);

/* Elements that outlive the job. */
Source source_from_memory(const void *elements, Dtype dtype);
Source source_of_zeros(Dtype dtype);

/* A tensor streams in units of this type, and has this many. */
Dtype stream_unit(Dtype dtype);
uint64_t stream_length(const Tensor *tensor);

enum {
    SOURCE_STAGGER = 64
};

/* On Zen 3 the kernel copies four times slower to an address that, within the page, lies just past the
 * source's. That depends on the headers' sizes, so it would slow a whole job. This moves a buffer's slot on
 * by SOURCE_STAGGER bytes where that would happen. */
size_t source_stagger(const Source *source, uint64_t first, size_t slot);
