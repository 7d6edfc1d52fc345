/* The merge methods. A linear one is a weight for each input, and any other is a stage. */
#pragma once

#include "ops/option.h"
#include "stream/linear.h"

/* All that a method knows of the tensor that it merges. */
typedef struct {
    double alpha, beta;
    uint64_t count;
    uint64_t rows; /* along the first axis; 0 for a scalar */
    Dtype dtypes[MAX_TERMS];
    uint64_t key; /* for random choices */
} Merging;

typedef struct {
    Stage stage;
    Merging of;
} MethodStage;

typedef struct {
    Choice choice;       /* its help is the formula in ASCII */
    const char *formula; /* for the workbench */
    const char *purpose;
    int inputs;
    bool uses_beta;
    bool from_base; /* it acts on how the models differ from C */
    const char *(*object)(double alpha,
                          double beta); /* says what is wrong with them, if anything; optional */
    const char *beyond_range;           /* what an alpha outside 0 to 1 does, if that deserves a warning */

    Blend (*blend)(double alpha, double beta); /* for a linear method; the rest is for the others */
    const Stage *stage;
    bool (*shortcut)(const Merging *merging, Blend *blend);      /* whether it is linear after all */
    Blend (*blend_by_sums)(double alpha, const Distances *sums); /* if it is linear but for those; optional */
} Method;

/* Ends with a NULL name. */
extern const Method merge_methods[];

/* Fails, naming the place, where the method is undefined. */
bool method_check(const Method *method, double alpha, double beta, const char *place, Error *error);

/* Whether this merging is linear, and then its weights. */
bool method_blend(const Method *method, const Merging *merging, Blend *blend);
