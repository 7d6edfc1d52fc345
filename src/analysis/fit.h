/* The block weights that best explain a merged model by its parents, by least squares. */
#pragma once

#include "analysis/comparison.h"
#include "ops/merge/methods.h"

typedef struct {
    const Method *method;
    double alpha[MAX_BLOCKS], beta[MAX_BLOCKS]; /* NaN where the parents do not differ enough to tell */
    double residuals[MAX_BLOCKS], residual;     /* ‖fit - merged‖ / ‖merged - A‖ */
    double without_vae;                         /* the residual of all else */
    const char *vae;                            /* "blend", "a", "b" or "other" */
} Fit;

/* The comparison is exact, and its last model is the merged one. Without a method, the simplest that explains
 * it as well as any is chosen. */
bool fit_solve(const ModelComparison *comparison, const Method *method, Fit *fit, Error *error);

/* "explains it to within rounding", and so on. */
const char *fit_verdict(const Fit *fit, const ModelComparison *comparison);
bool fit_is_useful(const Fit *fit, const ModelComparison *comparison);

/* A weight as it is offered to the user: four decimals, and 0 where it cannot be told, since any will do. */
double fit_round(double weight);
