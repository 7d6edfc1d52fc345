/* A posterior's values as sources. */
#include "base/random.h"
#include "compute/keys.h"
#include "ops/thin/posterior.h"
#include "stream/pass.h"

static bool read_hessian(const Source *source, uint64_t first, size_t count, float *out, float *least,
                         Error *error)
{
    const Precision *precision = source->origin;
    Source stored =
        source_from_file(precision->file, precision->hessian, (Window){.first = precision->first + first});
    if (!pass_sample(&stored, count, 1, count, out, error))
        return false;
    float lowest = INFINITY;
    int nan = 0;
#pragma omp simd reduction(min : lowest) reduction(| : nan)
    for (size_t i = 0; i < count; i++) {
        lowest = LESSER(out[i], lowest);
        nan |= out[i] != out[i];
    }
    *least = lowest;
    return (!nan && lowest + precision->weight_decay >= 0) ||
           fail(error, "%s: %.200s holds NaN or a negative value, which gives no variance",
                precision->file->path, precision->hessian->name);
}

/* Within a tensor the variance falls as h rises, so h itself orders them. Only a negative one costs the last
 * bit. */
static bool read_scores(const Source *source, uint64_t first, size_t count, void *out, Error *error)
{
    float *values = out, least;
    if (!read_hessian(source, first, count, values, &least, error))
        return false;
    for (size_t i = 0; least < 0 && i < count; i++)
        values[i] = magnitude_in_order(values[i]);
    return true;
}

static bool read_deviations(const Source *source, uint64_t first, size_t count, void *out, Error *error)
{
    const Precision *precision = source->origin;
    float *values = out, least;
    if (!read_hessian(source, first, count, values, &least, error))
        return false;
    for (size_t i = 0; i < count; i++)
        values[i] = (float)(1 / sqrt(precision->ess * (values[i] + precision->weight_decay)));
    return least + precision->weight_decay > 0 ||
           fail(error, "%s: %.200s holds 0, which makes the variance infinite", precision->file->path,
                precision->hessian->name);
}

static bool read_noise(const Source *source, uint64_t first, size_t count, void *out, Error *error)
{
    if (!read_deviations(source, first, count, out, error))
        return false;
    for (size_t i = 0; i < count; i++)
        ((float *)out)[i] *= (float)random_normal(source->key, first + i);
    return true;
}

Source posterior_scores(const Precision *precision)
{
    return (Source){.read = read_scores, .dtype = DTYPE_F32, .origin = precision};
}

Source posterior_deviations(const Precision *precision)
{
    return (Source){.read = read_deviations, .dtype = DTYPE_F32, .origin = precision};
}

Source posterior_noise(const Precision *precision, uint64_t key)
{
    return (Source){.read = read_noise, .dtype = DTYPE_F32, .origin = precision, .key = key};
}
