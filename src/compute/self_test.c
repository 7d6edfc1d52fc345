#include "compute/self_test.h"

#include "base/random.h"
#include "compute/algebra.h"
#include "compute/cpu.h"
#include "compute/reduce.h"

#include <string.h>

/* Odd, so that the last block of a launch and the last run of a vector loop are partial. */
enum {
    COUNT = 4099,
    SLOT = COUNT * 8,
    INPUTS = 3,
    GOT = INPUTS,
    WANTED,
    SLOTS
};

static View slot(char *memory, int index, Dtype dtype)
{
    return (View){memory + (size_t)index * SLOT, dtype};
}

/* Form 0 is a clip, 1 to 3 a sum of that many terms, and 4 a difference. */
static void queue_step(const Backend *backend, Lane *lane, char *memory, int out, int form, Dtype from,
                       Dtype to)
{
    View a = slot(memory, 0, from), b = slot(memory, 1, from), c = slot(memory, 2, from);
    if (form == 0)
        backend->clip(lane, &(Clip){COUNT, a, {b, c}, slot(memory, out, to), true});
    else
        backend->combine(lane, &(Combine){COUNT,
                                          LESSER(form, MAX_TERMS),
                                          form > MAX_TERMS,
                                          {a, b, c},
                                          slot(memory, out, to),
                                          {1.3, -0.4, 0.1},
                                          true});
}

static bool compare(const Device *device, Lane *lane, Lane *reference, const Buffer *buffer, Error *error)
{
    static const Dtype dtypes[] = {DTYPE_F16, DTYPE_BF16, DTYPE_F32, DTYPE_F64};
    const Backend *backend = device->backend;
    for (uint64_t i = 0; i < (uint64_t)INPUTS * COUNT; i++)
        ((uint64_t *)buffer->host)[i] = random_bits(0, i);
    backend->upload(lane, buffer, 0, (size_t)INPUTS * SLOT);

    /* Each of the five forms on each dtype, first into the same dtype and then into the next. */
    for (int trial = 0; trial < 5 * 4 * 2; trial++) {
        Dtype from = dtypes[trial % 4], to = dtypes[(trial + trial / 20) % 4];
        size_t size = COUNT * dtype_size(to);
        Tally got = {0}, wanted = {0};
        queue_step(backend, lane, buffer->device, GOT, trial % 5, from, to);
        backend->download(lane, buffer, (size_t)GOT * SLOT, size);
        queue_step(&portable_backend, reference, buffer->host, WANTED, trial % 5, from, to);
        if (!backend->finish(lane, &got, error) || !portable_backend.finish(reference, &wanted, error))
            return false;
        if (memcmp(slot(buffer->host, GOT, to).data, slot(buffer->host, WANTED, to).data, size) != 0 ||
            memcmp(&got, &wanted, sizeof got) != 0) {
            error_set(error, ERROR_DEVICE, "%s computes other results than the portable code",
                      device->info.name);
            return false;
        }
    }
    return true;
}

static bool is_near(double got, double wanted)
{
    return fabs(got - wanted) <= 1e-9 * fabs(wanted);
}

/* On the same random bits, as F16, so that NaN and Inf are among them. */
static bool compare_sums(const Device *device, Lane *lane, const Buffer *buffer, Error *error)
{
    Reduce step = {.count = COUNT, .inputs = INPUTS}, on_host = step;
    for (int k = 0; k < INPUTS; k++) {
        step.in[k] = slot(buffer->device, k, DTYPE_F16);
        on_host.in[k] = slot(buffer->host, k, DTYPE_F16);
    }
    Distances distances[2] = {0};
    Moments moments[2] = {0};
    if (!device->backend->compare(lane, &step, distances, error) ||
        !device->backend->describe(lane, &step, moments, error))
        return false;
    portable_kernels.compare(&on_host, 0, &distances[1]);
    portable_kernels.describe(&on_host, 0, &moments[1]);
    Moments moved = {.count = 1, .pivot = moments[1].pivot};
    moments_add(&moved, &moments[0]); /* which brings it to the same pivot */
    bool same = distances[0].skipped == distances[1].skipped && moments[0].count == moments[1].count &&
                moments[0].nan == moments[1].nan && moments[0].least == moments[1].least &&
                moments[0].most == moments[1].most && is_near(moved.squares, moments[1].squares);
    for (int k = 0; k < INPUTS; k++)
        same &= is_near(distances[0].squares[k], distances[1].squares[k]) &&
                is_near(distances[0].between[k], distances[1].between[k]);
    if (!same)
        error_set(error, ERROR_DEVICE, "%s computes other sums than the portable code", device->info.name);
    return same;
}

bool self_test(const Device *device, Error *error)
{
    const Backend *backend = device->backend;
    Lane *lane = backend->lane_open(device->index, error);
    if (!lane)
        return false;
    Buffer buffer = {0};
    Lane *reference = portable_backend.lane_open(0, error);
    bool ok = reference && backend->buffer_alloc(lane, (size_t)SLOTS * SLOT, &buffer, error) &&
              compare(device, lane, reference, &buffer, error) && compare_sums(device, lane, &buffer, error);
    portable_backend.lane_close(reference);
    backend->buffer_free(lane, &buffer);
    backend->lane_close(lane);
    return ok;
}

/* Small whole numbers, whose products are exact in any order. */
static Matrix random_matrix(Algebra *algebra, size_t rows, size_t columns, bool transposed)
{
    Matrix matrix = matrix_new(algebra, transposed ? columns : rows, transposed ? rows : columns);
    double *values = matrix_fetch(algebra, matrix);
    for (size_t i = 0; values && i < rows * columns; i++)
        values[i] = (double)(random_bits(columns, i) % 100);
    matrix_send(algebra, matrix);
    return transposed ? matrix_transposed(matrix) : matrix;
}

/* Bits 0 and 1 of the form transpose the operands, and bit 2 multiplies the first by its own transpose. */
static const double *trial_product(Algebra *algebra, int form, size_t *count)
{
    algebra_reset(algebra);
    Matrix a = matrix_rows(random_matrix(algebra, 41, 67, form & 1), 3, 37);
    Matrix b = form & 4 ? matrix_transposed(a) : random_matrix(algebra, 67, 29, form & 2);
    *count = a.rows * b.columns;
    return matrix_fetch(algebra, matrix_multiply(algebra, a, b));
}

bool self_test_products(const Device *device, Error *error)
{
    Algebra tested, reference;
    algebra_open(&tested, device);
    algebra_open(&reference, &(Device){.backend = &portable_backend});
    bool ok = true;
    for (int form = 0; ok && form < 6; form++) {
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
