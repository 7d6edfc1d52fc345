/* Commands that write a LoRA with new factors. A job goes through these files in turn:
 *
 * 1. plan_factors.c opens the inputs of `lora merge`, `resize` and `convert`.
 * 2. slices.c regroups the input modules into output modules.
 * 3. writer.c lays out the output, and has each module computed before the write.
 * 4. output_module.c computes one module, with the algebra in low_rank.c.
 *
 * `lora extract` makes its output modules in extract.c, and goes on from step 3. */
#pragma once

#include "compute/algebra.h"
#include "compute/work.h"
#include "format/output.h"
#include "graph/leaves.h"
#include "lora/naming.h"
#include "ops/bake/binding.h"
#include "ops/bake/module_delta.h"
#include "ops/lora_factor/low_rank.h"
#include "ops/lora_scale/underflow.h"
#include "ops/step.h"

typedef enum {
    FORM_VERBATIM, /* its one delta's tensors are copied */
    FORM_VECTOR,   /* a norm's weights or a modulation table, a bias, or both */
    FORM_JOINED,   /* factors that are exact */
    FORM_FITTED,   /* factors of a lower rank */
} ModuleForm;

/* The spool is an unnamed file beside the output, which holds computed tensors until the write. */
typedef enum {
    SPOOL_UP, /* or a vector's weights */
    SPOOL_DOWN,
    SPOOL_BIAS,
    SPOOL_PARTS
} SpoolPart;

/* One module of the LoRA that is to be written. */
typedef struct {
    const char *name;
    const char *up, *down; /* suffixes */
    const char *whole;     /* the same for a vector's weights, if it keeps its own; else NULL */
    const char *magnitude; /* the same, if its one delta stays a DoRA; else NULL */
    Tensor shape, magnitude_shape;
    TensorDelta weight, bias;
    const LoraMember *members; /* of a verbatim one's file */
    const Node *base, *tuned;  /* each may be NULL; with both, Δ is their difference */
    Dtype dtype;
    Part part;
    bool has_alpha;
    bool is_table; /* its tensor is no layer's weight */
    ModuleForm form;

    /* Set by output_module_plan(). The rank is a bound until output_module_compute() has run, and 0 then if
     * nothing differs.
     */
    uint64_t rank;
    double alpha; /* that it would like; any other positive one may be put in its place */
    Keep keep;
    uint64_t offsets[SPOOL_PARTS]; /* in the spool */

    size_t tensor_count;
    ModuleRounding rounding;
    double squares, lost; /* of a fitted one: Δ's, and those of what the written factors lack */
} OutputModule;

/* Whether its change is written whole, since factors would mean nothing for its tensor. */
bool output_module_is_vector(const OutputModule *output);

/* For a verbatim one: the factor of a tensor, which takes up what the written alpha cannot say. */
double output_module_gain(const OutputModule *output, Role role);

/* Larger than 1x1. */
bool output_module_has_kernel(const OutputModule *output);

/* Chooses the form of one that is not verbatim, and the rank. Takes its offsets from `spool_size` on. */
void output_module_plan(OutputModule *output, const Ranks *ranks, uint64_t *spool_size);

/* About how much memory output_module_compute() takes. */
size_t output_module_memory(const OutputModule *output);
void output_module_estimate(const OutputModule *output, Work *work);

void output_module_compute(OutputModule *output, Algebra *algebra, const Output *spool, uint64_t seed);

/* The module's own dtype if that holds the value exactly, else F32. */
Dtype output_module_alpha_dtype(const OutputModule *output, double alpha);

/* A tensor outside the modules, such as an embedding. */
typedef struct {
    const Tensor *tensor;
    Dtype dtype;
} ExtraTensor;

/* All of it lives in the step's arena. */
typedef struct {
    OutputModule *modules;
    size_t count;
    ExtraTensor *extras;
    size_t extra_count;
    bool modelspec_hash;
} OutputLora;

/* Gives the step's result its tensors, and the analysis that computes them. */
bool writer_plan(const OutputLora *output_lora, const Ranks *ranks, Step *step, Error *error);

/* The rows of an input module that fall into one output module. */
typedef struct {
    const char *name; /* of the output module */
    const char *key;  /* equal for the slices of one */
    const Lora *lora;
    size_t order;
    ModuleDelta delta; /* within the output module */
    Tensor shape;      /* of that one's Δ */
    const Node *base;  /* its rows of --base; NULL if there are none that a relative delta could use */
    bool base_was_given;
    bool whole;  /* the input module is the output module, row for row */
    bool opaque; /* it can only be copied */
} ModuleSlice;

typedef struct {
    const Naming *naming; /* NULL where each module stays as it is */
    bool renames;         /* and so a module without a known layer cannot be kept */
    Graph *graph;
    ModuleSlice *slices; /* to be freed */
    size_t count;
} ModuleSplitter;

/* Adds the slices of one input module. `binding` is NULL without --base. */
bool splitter_add(ModuleSplitter *splitter, const Lora *lora, const LoraBinding *binding, size_t module,
                  double factor, Error *error);

typedef struct {
    const Naming *naming;
    const Lora *first;
    bool keeps_names; /* the first LoRA's, where a module stays whole */
    bool keeps_types; /* LoHa, LoKr and the like, where a module stays whole */
    bool cuts;        /* ranks may be lowered */
    Step *step;
} SliceGrouping;

/* Sorts the slices by key, and makes an output module of each run of equal keys. */
bool group_slices(const SliceGrouping *how, ModuleSlice *slices, size_t count, OutputLora *output_lora,
                  Error *error);
