/* A stand-in for cuFFT, written from its documentation: a real signal of n values has n / 2 + 1 frequencies,
 * neither direction divides by n, and a transform runs in its stream's turn. FAKE_CUDA picks a fault:
 * no-cufft, bad-transforms. */
#pragma once

#include <complex>
#include <cuda_runtime.h>

#define CUFFT_VER_MAJOR 12

enum cufftResult {
    CUFFT_SUCCESS,
    CUFFT_INVALID_PLAN,
    CUFFT_ALLOC_FAILED
};
enum cufftType {
    CUFFT_R2C,
    CUFFT_C2R
};
typedef std::complex<float> cufftComplex;
typedef std::vector<std::complex<double>> FakeSignal;
typedef struct FakePlan {
    size_t count;
    cufftType type;
    cudaStream_t stream;
} * cufftHandle;

/* Splits off the smallest factor. */
inline FakeSignal fake_transform(const FakeSignal &signal, double sign) /* NOLINT(misc-no-recursion) */
{
    size_t count = signal.size(), factor = 2;
    if (count == 1)
        return signal;
    while (count % factor)
        factor++;
    FakeSignal result(count), part(count / factor);
    for (size_t first = 0; first < factor; first++) {
        for (size_t i = 0; i < part.size(); i++)
            part[i] = signal[i * factor + first];
        FakeSignal spectrum = fake_transform(part, sign);
        std::complex<double> root = 1,
                             turn = std::polar(1.0, sign * 2 * M_PI * (double)first / (double)count);
        for (size_t k = 0; k < count; k++, root *= turn)
            result[k] += root * spectrum[k % part.size()];
    }
    return result;
}

inline cufftResult cufftPlan1d(cufftHandle *plan, int count, cufftType type, int)
{
    *plan = new FakePlan{(size_t)count, type, nullptr};
    return CUFFT_SUCCESS;
}

inline cufftResult cufftDestroy(cufftHandle plan)
{
    delete plan;
    return CUFFT_SUCCESS;
}

inline cufftResult cufftSetStream(cufftHandle plan, cudaStream_t stream)
{
    plan->stream = stream;
    return CUFFT_SUCCESS;
}

inline cufftResult cufftExecR2C(cufftHandle plan, float *in, cufftComplex *out)
{
    if (plan->type != CUFFT_R2C)
        return CUFFT_INVALID_PLAN;
    double sign = fault("bad-transforms", cudaErrorLaunchFailure) ? 1 : -1;
    plan->stream->emplace_back([=] {
        FakeSignal spectrum = fake_transform(FakeSignal(in, in + plan->count), sign);
        for (size_t k = 0; k <= plan->count / 2; k++)
            out[k] = (cufftComplex)spectrum[k];
    });
    return CUFFT_SUCCESS;
}

inline cufftResult cufftExecC2R(cufftHandle plan, cufftComplex *in, float *out)
{
    if (plan->type != CUFFT_C2R)
        return CUFFT_INVALID_PLAN;
    plan->stream->emplace_back([=] {
        FakeSignal spectrum(plan->count);
        for (size_t k = 0; k < plan->count; k++)
            spectrum[k] = k <= plan->count / 2 ? in[k] : std::conj(in[plan->count - k]);
        for (size_t i = 0; std::complex<double> value : fake_transform(spectrum, 1))
            out[i++] = (float)value.real();
    });
    return CUFFT_SUCCESS;
}

#include "loader.h"
