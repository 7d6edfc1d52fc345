/* Filtering through cuFFT, which is loaded on first need. */
#pragma once

#include "lane.cuh"

#include "base/library.h"
#include "compute/crossover.h"

#define CUFFT_LIBRARY "libcufft.so." NAME_OF(CUFFT_VER_MAJOR)

enum {
    LARGEST_RADIX = 127
};

struct Cufft {
    decltype(&cufftPlan1d) plan;
    decltype(&cufftDestroy) destroy;
    decltype(&cufftSetStream) set_stream;
    decltype(&cufftExecR2C) forward;
    decltype(&cufftExecC2R) backward;
};

/* Null if it is not installed. */
static const Cufft *cufft_load()
{
    static Cufft cufft;
    static void *const library = library_open(CUFFT_LIBRARY);
    static const bool found = library && library_find(library, "cufftPlan1d", &cufft.plan) &&
                              library_find(library, "cufftDestroy", &cufft.destroy) &&
                              library_find(library, "cufftSetStream", &cufft.set_stream) &&
                              library_find(library, "cufftExecR2C", &cufft.forward) &&
                              library_find(library, "cufftExecC2R", &cufft.backward);
    return found ? &cufft : nullptr;
}

static bool check_cufft(cufftResult status, Error *error)
{
    if (status == CUFFT_ALLOC_FAILED)
        return refuse(error, "cuFFT failed: out of memory");
    return status == CUFFT_SUCCESS || refuse(error, "cuFFT failed with status %d", (int)status);
}

/* Two plans. On an H100, one took up to 5 bytes a value, or 109 where cuFFT has no kernel for a factor. */
static size_t filter_bytes(size_t count)
{
    return 2 * count * (largest_prime_factor(count) <= LARGEST_RADIX ? 6 : 110);
}

static void forget_plans(Lane *lane)
{
    if (!lane->fft.count)
        return;
    cudaStreamSynchronize(lane->stream); /* a queued transform needs its plan's memory */
    cufft_load()->destroy(lane->fft.forward);
    cufft_load()->destroy(lane->fft.backward);
    lane->fft.count = 0;
}

static bool make_plans(const Cufft *cufft, Lane *lane, size_t count, Error *error)
{
    forget_plans(lane);
    if (!check_cufft(cufft->plan(&lane->fft.forward, (int)count, CUFFT_R2C, 1), error))
        return false;
    if (!check_cufft(cufft->plan(&lane->fft.backward, (int)count, CUFFT_C2R, 1), error)) {
        cufft->destroy(lane->fft.forward);
        return false;
    }
    lane->fft.count = count;
    return check_cufft(cufft->set_stream(lane->fft.forward, lane->stream), error) &&
           check_cufft(cufft->set_stream(lane->fft.backward, lane->stream), error);
}

static __global__ void filter_kernel(Filter step)
{
    for (size_t bin = first_element(); bin < filter_bins(&step); bin += element_stride())
        filter_bin(&step, bin);
}

static bool filter(Lane *lane, const Filter *step, Error *error)
{
    const Cufft *cufft = cufft_load();
    if (!cufft)
        return refuse(error, "cuFFT is not installed: " CUFFT_LIBRARY " cannot be loaded");
    cufftComplex *spectrum = (cufftComplex *)step->signal;
    if ((lane->fft.count != step->count && !make_plans(cufft, lane, step->count, error)) ||
        !check_cufft(cufft->forward(lane->fft.forward, step->signal, spectrum), error))
        return false;
    launch_on(lane, threads_for(filter_bins(step)), filter_kernel, *step);
    return check_cufft(cufft->backward(lane->fft.backward, spectrum, step->signal), error);
}
