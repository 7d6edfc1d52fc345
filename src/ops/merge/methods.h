/* The merge methods. A linear one is a weight for each input. */
#pragma once

#include "model/blocks.h"
#include "ops/option.h"
#include "stream/linear.h"

typedef struct {
    Choice choice;       /* its help is the formula in ASCII */
    const char *formula; /* for the workbench */
    const char *purpose;
    int inputs;
    bool uses_beta;
    Blend (*blend)(double alpha, double beta);
    const char *(*object)(double alpha,
                          double beta); /* says what is wrong with them, if anything; optional */
} Method;

/* Ends with a NULL name. */
extern const Method merge_methods[];

/* A blend for each block. Fails, naming the block, where the method is undefined. */
bool method_blends(const Method *method, const Blocks *blocks, const double *alpha, const double *beta,
                   Blend *blends, Error *error);

extern const Option merge_options[];
