/* The size and singular values of one module's Δ, without forming Δ where the type allows. */
#pragma once

#include "compute/algebra.h"
#include "lora/lora.h"

typedef enum {
    MEASURED,
    MEASURED_WITHOUT_BASE, /* DoRA: the figures are of the part that is added before the rows are renormed */
    NEEDS_BASE,
    NOT_UNDERSTOOD,
    NOT_COMPUTED,
    NOT_FINITE,
    TOO_LARGE,
} Outcome;

typedef struct {
    Outcome outcome;
    double norm;      /* Frobenius; NaN unless measured */
    double bias_norm; /* 0 if the bias stays */
    double *spectrum; /* largest first, to be freed; NULL where it would have been slow */
    size_t spectrum_count;
} Measure;

/* With `thorough`, a spectrum is found even where that takes the whole Δ. A module that cannot be measured is
 * no failure. A failure's message is the algebra's. */
bool measure_module(Algebra *algebra, const LoraModule *module, bool thorough, Measure *measure);

/* Only the norm, which for a plain module is found faster and to F32's precision. NaN if there is none. */
double measure_norm(Algebra *algebra, const LoraModule *module);

/* Why the figures are missing or partial; NULL for MEASURED. */
const char *outcome_remark(Outcome outcome);
