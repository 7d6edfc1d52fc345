/* The checks that load a library. */
#include "base/random.h"
#include "compute/algebra.h"
#include "compute/cpu.h"
#include "compute/fft.h"
#include "compute/self_test.h"

#include <math.h>

/* Whole numbers below these have sums of products that are exact in F32, in any order. The larger ones need
 * more bits than TF32 has. */
enum {
    LARGE = 1 << 13,
    SMALL = 1 << 4
};

static Matrix random_matrix(Algebra *algebra, Dtype dtype, size_t rows, size_t columns, bool transposed,
                            unsigned limit)
{
    Matrix matrix = matrix_new(algebra, DTYPE_F64, transposed ? columns : rows, transposed ? rows : columns);
    double *values = matrix_blank(algebra, matrix);
    for (size_t i = 0; values && i < rows * columns; i++)
        values[i] = (double)(random_bits(columns, i) % limit);
    matrix_send(algebra, matrix);
    return matrix_as(algebra, dtype, transposed ? matrix_transposed(matrix) : matrix);
}

/* Bits 0 and 1 of the form transpose the operands, bit 2 multiplies the first by its own transpose,
 * and bit 3 works in F32. */
static const double *trial_product(Algebra *algebra, int form, size_t *count)
{
    algebra_reset(algebra);
    Dtype dtype = form & 8 ? DTYPE_F32 : DTYPE_F64;
    Matrix a = matrix_rows(random_matrix(algebra, dtype, 41, 67, form & 1, LARGE), 3, 37);
    Matrix b = form & 4 ? matrix_transposed(a) : random_matrix(algebra, dtype, 67, 29, form & 2, SMALL);
    *count = a.rows * b.columns;
    Matrix product = matrix_multiply(algebra, a, b);
    matrix_multiply_into(algebra, product, a, b, true);
    return matrix_fetch(algebra, matrix_as(algebra, DTYPE_F64, product));
}

bool self_test_products(const Device *device, Error *error)
{
    Algebra tested, reference;
    algebra_open(&tested, device);
    algebra_open(&reference, &(Device){.backend = &portable_backend});
    bool ok = true;
    for (int form = 0; ok && form < 12; form++) {
        size_t count;
        const double *got = trial_product(&tested, form, &count),
                     *wanted = trial_product(&reference, form, &count);
        ok = got && wanted;
        if (!ok)
            *error = got ? reference.error : tested.error;
        for (size_t i = 0; ok && i < count; i++)
            if (!(ok = got[i] == wanted[i]))
                error_set(error, ERROR_DEVICE, "%s computes other products than the portable code",
                          device->info.name);
    }
    algebra_close(&tested);
    algebra_close(&reference);
    return ok;
}

enum {
    SMOOTH_LENGTH = 2 * FFT_SHORT,
    AWKWARD_LENGTH = 193 * 16, /* which a GPU transforms in another way */
    LOW_TONE = 3,
    HIGH_TONE = 1365
};

static float tone(int frequency, size_t i, size_t length)
{
    return (float)sin(2 * M_PI * frequency * (double)i / (double)length + 1);
}

static bool filter_wave(const Device *device, Lane *lane, const Buffer *buffer, size_t length, Error *error)
{
    const Backend *backend = device->backend;
    float *wave = (float *)buffer->host;
    for (size_t i = 0; i < length; i++)
        wave[i] = tone(LOW_TONE, i, length) + tone(HIGH_TONE, i, length);
    backend->upload(lane, buffer, 0, buffer->size);
    if (!backend->filter(lane, &(Filter){length, (float *)buffer->device, 0.3, 0.2}, error))
        return false;
    backend->download(lane, buffer, 0, buffer->size);
    bool ok = backend->finish(lane, &(NonFiniteCounts){0}, error);
    for (size_t i = 0; ok && i < length; i++)
        if (!(ok = fabsf(wave[i] - tone(HIGH_TONE, i, length)) < 1e-4F))
            error_set(error, ERROR_DEVICE, "%s computes wrong Fourier transforms", device->info.name);
    return ok;
}

bool self_test_transforms(const Device *device, Error *error)
{
    const Backend *backend = device->backend;
    Lane *lane = backend->lane_open(device->index, error);
    if (!lane)
        return false;
    Buffer buffer = {0};
    bool ok = backend->buffer_alloc(lane, (SMOOTH_LENGTH + 2) * sizeof(float), &buffer, error) &&
              filter_wave(device, lane, &buffer, SMOOTH_LENGTH, error) &&
              (!device_is_gpu(device) || filter_wave(device, lane, &buffer, AWKWARD_LENGTH, error));
    backend->buffer_free(lane, &buffer);
    backend->lane_close(lane);
    return ok;
}

bool self_test_libraries(const Device *device, unsigned needs, Error *error)
{
    return (!(needs & NEEDS_PRODUCTS) || self_test_products(device, error)) &&
           (!(needs & NEEDS_TRANSFORMS) || self_test_transforms(device, error));
}
