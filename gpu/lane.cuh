/* A lane is a stream with pinned memory; each worker thread has one, so one lane's read or write overlaps the
 * others' copies and kernels. */
#pragma once

#include <cublas_v2.h>
#include <cuda_runtime.h>
#include <cufft.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>

#include "compute/backend.h"

#define TEXT_OF(value) #value
#define NAME_OF(macro) TEXT_OF(macro)

enum {
    BLOCK_THREADS = 256,
    ELEMENTS_PER_THREAD = 8,
    MAX_GRID = 4096,
    SMALLEST_PAGE = 4096,
    LIBRARY_BYTES = 512 << 20
};

/* What a lane keeps for transforms of the last length. */
struct FftPlans {
    size_t count;
    cufftHandle handles[2];
    int made;
    Buffer rows; /* of a split transform */
};

struct Lane {
    cudaStream_t stream;
    cudaEvent_t done;
    cublasHandle_t cublas; /* made on first need */
    FftPlans fft;
    Buffer found; /* a running total, never reset */
    NonFiniteCounts reported;
    Buffer sums;        /* made on first need */
    cudaError_t status; /* the first failure of a queued step */
    DeviceUsage usage;
};

PRINTF_LIKE(2) static bool refuse(Error *error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    error->kind = ERROR_DEVICE;
    error->allow = 0;
    vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
    return false;
}

static bool refuse_as_full(Error *error, const char *who)
{
    refuse(error, "%s failed: out of memory", who);
    error->kind = ERROR_DEVICE_FULL;
    return false;
}

/* Short of memory, cuBLAS and cuFFT often report some other failure. */
static bool is_nearly_full()
{
    size_t free_bytes, total_bytes;
    return cudaMemGetInfo(&free_bytes, &total_bytes) == cudaSuccess && free_bytes < LIBRARY_BYTES;
}

static bool check(cudaError_t status, const char *doing, Error *error)
{
    if (status == cudaSuccess)
        return true;
    refuse(error, "CUDA failed %s: %s", doing, cudaGetErrorString(status));
    if (status == cudaErrorMemoryAllocation)
        error->kind = ERROR_DEVICE_FULL;
    return false;
}

static void remember(Lane *lane, cudaError_t status)
{
    if (lane->status == cudaSuccess)
        lane->status = status;
}

/* In huge pages, which this thread touches. cudaHostAlloc() takes several times as long, and all that time
 * holds a lock that stops the other lanes. */
static bool pin(size_t size, char **host, Error *error)
{
    void *memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return refuse_as_full(error, "pinning");
    madvise(memory, size, MADV_HUGEPAGE);
    for (size_t offset = 0; offset < size; offset += SMALLEST_PAGE)
        ((volatile char *)memory)[offset] = 0;
    if (!check(cudaHostRegister(memory, size, cudaHostRegisterDefault), "to pin memory", error)) {
        munmap(memory, size);
        return false;
    }
    *host = (char *)memory;
    return true;
}

static void unpin(char *host, size_t size)
{
    cudaHostUnregister(host);
    munmap(host, size);
}

static void buffer_free(Lane *lane, Buffer *buffer)
{
    if (!buffer->size)
        return;
    cudaStreamSynchronize(lane->stream); /* after a failed read, copies may still be queued */
    if (buffer->host)
        unpin(buffer->host, buffer->size);
    cudaFree(buffer->device);
    *buffer = Buffer{};
}

static bool scratch_alloc(Lane *, size_t size, Buffer *buffer, Error *error)
{
    void *device = nullptr;
    bool ok = check(cudaMalloc(&device, size), "to allocate GPU memory", error);
    *buffer = ok ? Buffer{nullptr, (char *)device, size} : Buffer{};
    return ok;
}

static bool buffer_alloc(Lane *lane, size_t size, Buffer *buffer, Error *error)
{
    if (scratch_alloc(lane, size, buffer, error) && pin(size, &buffer->host, error)) {
        lane->usage.pinned += size;
        return true;
    }
    buffer_free(lane, buffer);
    return false;
}

static void upload(Lane *lane, const Buffer *buffer, size_t offset, size_t size)
{
    lane->usage.uploaded += size;
    remember(lane, cudaMemcpyAsync(buffer->device + offset, buffer->host + offset, size,
                                   cudaMemcpyHostToDevice, lane->stream));
}

static void download(Lane *lane, const Buffer *buffer, size_t offset, size_t size)
{
    lane->usage.downloaded += size;
    remember(lane, cudaMemcpyAsync(buffer->host + offset, buffer->device + offset, size,
                                   cudaMemcpyDeviceToHost, lane->stream));
}

static bool wait_for_steps(Lane *lane, Error *error)
{
    lane->usage.waits++;
    remember(lane, cudaEventRecord(lane->done, lane->stream));
    remember(lane, cudaEventSynchronize(lane->done));
    return check(lane->status, "during the job", error);
}

/* On at least `threads` threads. */
template <typename Argument>
static void launch_on(Lane *lane, size_t threads, void (*kernel)(Argument), Argument argument)
{
    void *arguments[] = {&argument};
    lane->usage.launches++;
    remember(lane, cudaLaunchKernel(kernel, dim3((unsigned)((threads + BLOCK_THREADS - 1) / BLOCK_THREADS)),
                                    dim3(BLOCK_THREADS), arguments, 0, lane->stream));
}

/* For a kernel that strides over `count` elements. */
static size_t threads_for(size_t count)
{
    return MIN(count / ELEMENTS_PER_THREAD + 1, (size_t)MAX_GRID * BLOCK_THREADS);
}

template <typename Function> static void name_version(const char *name, Function get, LibraryVersion *version)
{
    int major = 0, minor = 0, patch = 0;
    get(MAJOR_VERSION, &major);
    get(MINOR_VERSION, &minor);
    get(PATCH_LEVEL, &patch);
    snprintf(version->text, sizeof version->text, "%s %d.%d.%d", name, major, minor, patch);
}

static __device__ size_t first_element()
{
    return (size_t)blockIdx.x * blockDim.x + threadIdx.x;
}

static __device__ size_t element_stride()
{
    return (size_t)gridDim.x * blockDim.x;
}
