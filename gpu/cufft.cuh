/* Filtering through cuFFT, which is loaded on first need. */
#pragma once

#include "split_fft.cuh"

#include "base/library.h"

#define CUFFT_LIBRARY "libcufft.so." NAME_OF(CUFFT_VER_MAJOR)

struct Cufft {
    decltype(&cufftGetProperty) get_property;
    decltype(&cufftPlan1d) plan;
    decltype(&cufftDestroy) destroy;
    decltype(&cufftSetStream) set_stream;
    decltype(&cufftExecR2C) forward;
    decltype(&cufftExecC2R) backward;
    decltype(&cufftExecC2C) either_way;
};

/* Null if it is not installed. */
static const Cufft *cufft_load()
{
    static Cufft cufft;
    static void *const library = library_open(CUFFT_LIBRARY);
    static const bool found = library && library_find(library, "cufftGetProperty", &cufft.get_property) &&
                              library_find(library, "cufftPlan1d", &cufft.plan) &&
                              library_find(library, "cufftDestroy", &cufft.destroy) &&
                              library_find(library, "cufftSetStream", &cufft.set_stream) &&
                              library_find(library, "cufftExecR2C", &cufft.forward) &&
                              library_find(library, "cufftExecC2R", &cufft.backward) &&
                              library_find(library, "cufftExecC2C", &cufft.either_way);
    return found ? &cufft : nullptr;
}

static const Cufft *need_cufft(Error *error)
{
    if (!cufft_load())
        refuse(error, "cuFFT is not installed: " CUFFT_LIBRARY " cannot be loaded");
    return cufft_load();
}

static bool check_cufft(cufftResult status, Error *error)
{
    if (status == CUFFT_ALLOC_FAILED || (status != CUFFT_SUCCESS && is_nearly_full()))
        return refuse_as_full(error, "cuFFT");
    return status == CUFFT_SUCCESS || refuse(error, "cuFFT failed with status %d", (int)status);
}

/* On an H100, a plan took up to 5 bytes for each float, or 109 where cuFFT has no kernel for a factor. */
static size_t filter_bytes(size_t count)
{
    Split split = split_for(count);
    if (split.height)
        return split_bytes(split) + split.rows * split.width * 2 * 6;
    return 2 * count * (largest_prime_factor(count) <= LARGEST_RADIX ? 6 : 110);
}

static void forget_plans(Lane *lane)
{
    if (lane->fft.made)
        cudaStreamSynchronize(lane->stream); /* a queued transform needs its plan's memory */
    while (lane->fft.made)
        cufft_load()->destroy(lane->fft.handles[--lane->fft.made]);
    buffer_free(lane, &lane->fft.rows);
    lane->fft.count = 0;
}

static bool add_plan(Lane *lane, size_t length, cufftType type, size_t batch, Error *error)
{
    cufftHandle *handle = &lane->fft.handles[lane->fft.made];
    if (!check_cufft(cufft_load()->plan(handle, (int)length, type, (int)batch), error))
        return false;
    lane->fft.made++;
    return check_cufft(cufft_load()->set_stream(*handle, lane->stream), error);
}

static bool make_plans(Lane *lane, size_t count, Split split, Error *error)
{
    forget_plans(lane);
    bool ok = split.height
                  ? scratch_alloc(lane, split_bytes(split), &lane->fft.rows, error) &&
                        (split.width == 1 || add_plan(lane, split.width, CUFFT_C2C, split.rows, error))
                  : add_plan(lane, count, CUFFT_R2C, 1, error) && add_plan(lane, count, CUFFT_C2R, 1, error);
    lane->fft.count = ok ? count : 0;
    return ok;
}

static __global__ void filter_kernel(Filter step)
{
    for (size_t bin = first_element(); bin < filter_bins(&step); bin += element_stride())
        filter_bin(&step, bin);
}

static bool filter_whole(Lane *lane, const Filter *step, Error *error)
{
    cufftComplex *spectrum = (cufftComplex *)step->signal;
    lane->usage.launches += 2;
    if (!check_cufft(cufft_load()->forward(lane->fft.handles[0], step->signal, spectrum), error))
        return false;
    launch_on(lane, threads_for(filter_bins(step)), filter_kernel, *step);
    return check_cufft(cufft_load()->backward(lane->fft.handles[1], spectrum, step->signal), error);
}

/* A row of one value is its own transform. */
static bool transform_rows(Lane *lane, const SplitFilter &launch, int direction, Error *error)
{
    if (launch.split.width == 1)
        return true;
    lane->usage.launches++;
    return check_cufft(
        cufft_load()->either_way(lane->fft.handles[0], launch.values, launch.values, direction), error);
}

static bool filter_split(Lane *lane, const Filter *step, Split split, Error *error)
{
    size_t values = split.rows * split.width;
    float2 *memory = (float2 *)lane->fft.rows.device;
    SplitFilter launch = {*step, split, memory, memory + values};
    launch_on(lane, split.height, roots_kernel, launch);
    launch_on(lane, places_in_tiles(split, split.rows), columns_forward_kernel, launch);
    if (!transform_rows(lane, launch, CUFFT_FORWARD, error))
        return false;
    launch_on(lane, threads_for(values), filter_rows_kernel, launch);
    if (!transform_rows(lane, launch, CUFFT_INVERSE, error))
        return false;
    launch_on(lane, threads_for(values), untwiddle_kernel, launch);
    launch_on(lane, places_in_tiles(split, split.height), columns_backward_kernel, launch);
    return true;
}

static bool filter(Lane *lane, const Filter *step, Error *error)
{
    Split split = split_for(step->count);
    if (!need_cufft(error) ||
        (lane->fft.count != step->count && !make_plans(lane, step->count, split, error)))
        return false;
    return split.height ? filter_split(lane, step, split, error) : filter_whole(lane, step, error);
}
