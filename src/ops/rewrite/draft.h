/* One module of a LoRA that is to be written, and the computing of its factors. */
#pragma once

#include "compute/algebra.h"
#include "compute/work.h"
#include "format/output.h"
#include "ops/lora/patch.h"
#include "ops/rewrite/ranks.h"
#include "stream/source.h"

typedef enum {
    FORM_VERBATIM, /* its one patch's tensors are copied */
    FORM_VECTOR,   /* a norm's weights, a bias, or both */
    FORM_JOINED,   /* factors that are exact */
    FORM_FITTED,   /* factors of a lower rank */
} Form;

typedef struct {
    const char *name;
    const char *up, *down; /* suffixes */
    const char *magnitude; /* the same, if its one patch stays a DoRA; else NULL */
    Tensor shape, magnitude_shape;
    Layer weight, bias;
    const LoraMember *members; /* of a verbatim one's file */
    Source base, tuned;        /* each may lack a `read`; with both, Δ is their difference */
    Dtype dtype;
    Part part;
    bool has_alpha;
    Form form;

    /* Set by draft_plan(). The rank is a bound until draft_compute() has run, and 0 then if nothing differs.
     */
    uint64_t rank;
    double alpha; /* that it would like; any other positive one may be put in its place */
    Keep keep;
    uint64_t places[3]; /* in the spool: of up or a vector, of down, and of the bias */

    size_t tensor_count;
    double squares, lost; /* of a fitted one: Δ's, and those of what the written factors lack */
} Draft;

/* Larger than 1x1. */
bool draft_has_kernel(const Draft *draft);

/* Chooses the form of one that is not verbatim, and the rank. Takes its places from `spool_size` on. */
void draft_plan(Draft *draft, const Ranks *ranks, uint64_t *spool_size);

/* About how much memory draft_compute() takes. */
size_t draft_memory(const Draft *draft);
void draft_estimate(const Draft *draft, Work *work);

void draft_compute(Draft *draft, Algebra *algebra, const Output *spool, uint64_t seed);

/* The draft's own dtype if that holds the value exactly, else F32. */
Dtype draft_alpha_dtype(const Draft *draft, double alpha);
