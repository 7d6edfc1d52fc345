/* The quick tests that a device passes before a job. `sdbench doctor --gpu-check` is the thorough one. */
#pragma once

#include "compute/device.h"

/* The ways in which an element-wise step can be used. */
typedef enum {
    STEP_CLIP,
    STEP_ONE_TERM,
    STEP_TWO_TERMS,
    STEP_THREE_TERMS,
    STEP_DIFFERENCE,
    STEP_CHANGES,
    STEP_ELECTED_CHANGES,
    STEP_MASK,
    STEP_TWO_OF_FOUR, /* which reads its scores up to a multiple of four */
    STEP_FORMULA,     /* plus a FormulaKind */
    STEP_FORMS = STEP_FORMULA + FORMULA_COUNT
} StepForm;

enum {
    COMPUTED_DTYPES = 6
};

extern const Dtype computed_dtypes[COMPUTED_DTYPES];

const char *step_form_name(StepForm form);

/* A counted step of that form, with fixed parameters. */
void step_form_queue(const Backend *backend, Lane *lane, StepForm form, size_t count,
                     const View in[MAX_TERMS], View out);

/* Runs every kernel on random bits of every dtype, and compares the bytes with the portable code's. */
bool self_test(const Device *device, Error *error);

/* The same for matrix products, apart because it loads the library that multiplies. */
bool self_test_products(const Device *device, Error *error);

/* And for filters, against a wave whose result is known. */
bool self_test_transforms(const Device *device, Error *error);

/* Those of the two that the NEEDS_ bits name. */
bool self_test_libraries(const Device *device, unsigned needs, Error *error);
