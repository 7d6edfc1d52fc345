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

/* The ways in which each encoding is tried, as bits. */
enum {
    CODEC_STOCHASTIC = 1,
    CODEC_LONG_RUNS = 2, /* with a wide rotation or one scale, where it can have those */
    CODEC_FORMS = 4
};

/* `bits` has 8 bytes for each value, and `out` room for 12 and one more. */
typedef struct {
    size_t count; /* a multiple of CODEC_PIECE */
    View in;
    const void *bits;
    float *out, *scratch;
} CodecArrays;

/* Decodes the bits. Where the encoding can be written it also encodes the input, and decodes that. Returns
 * how many bytes of `out` the values, the scales and the codes fill. */
size_t codec_form_queue(const Backend *backend, Lane *lane, const Encoding *encoding, unsigned form,
                        CodecArrays arrays);

/* Runs every kernel on random bits of every dtype, and compares the bytes with the portable code's. */
bool self_test(const Device *device, Error *error);

/* The same for matrix products, apart because it loads the library that multiplies. */
bool self_test_products(const Device *device, Error *error);

/* And for filters, against a wave whose result is known. */
bool self_test_transforms(const Device *device, Error *error);

/* Those of the two that the NEEDS_ bits name. */
bool self_test_libraries(const Device *device, unsigned needs, Error *error);
