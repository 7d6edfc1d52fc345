/* A stand-in for the CUDA runtime, so that the real module's host code and kernels run on any machine.
 *
 * Like the real one it keeps device memory apart from host memory and runs nothing before a wait, so a
 * missing copy or wait gives wrong bytes. It says nothing about nvcc, drivers or speed.
 * FAKE_CUDA picks a fault: no-driver, old-driver, no-device, old-card, full, mid-job, miscounts;
 * stream:N, from whose creation on every wait fails; memory:N, the one allocation that fails. */
#pragma once

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <string>
#include <vector>

#define __global__
#define __device__
#define CUDART_VERSION 13000

enum cudaError_t {
    cudaSuccess,
    cudaErrorMemoryAllocation,
    cudaErrorInsufficientDriver,
    cudaErrorNoDevice,
    cudaErrorNoKernelImageForDevice,
    cudaErrorLaunchFailure,
};
enum cudaMemcpyKind {
    cudaMemcpyHostToDevice,
    cudaMemcpyDeviceToHost
};
enum {
    cudaHostRegisterDefault,
    cudaStreamNonBlocking,
    cudaEventBlockingSync,
    cudaEventDisableTiming = 4
};

struct dim3 {
    unsigned x;
    explicit dim3(unsigned size = 1) : x(size)
    {
    }
};
struct cudaDeviceProp {
    char name[256];
    int major, minor;
};
struct cudaFuncAttributes {
};

typedef std::vector<std::function<void()>> *cudaStream_t;
typedef cudaStream_t *cudaEvent_t;

inline thread_local dim3 blockIdx, threadIdx, gridDim, blockDim;

inline cudaError_t fault(const char *name, cudaError_t status)
{
    const char *chosen = getenv("FAKE_CUDA");
    return chosen && strcmp(chosen, name) == 0 ? status : cudaSuccess;
}

inline cudaError_t nth_fault(const char *name, int count, cudaError_t status)
{
    return fault((name + std::to_string(count)).c_str(), status);
}

inline std::atomic<bool> device_lost;

inline const char *cudaGetErrorString(cudaError_t status)
{
    const char *const texts[] = {"no error",  "out of memory",   "old driver",
                                 "no device", "no kernel image", "launch failure"};
    return texts[status];
}

inline cudaError_t cudaDriverGetVersion(int *version)
{
    *version = fault("no-driver", cudaErrorNoDevice)    ? 0
               : fault("old-driver", cudaErrorNoDevice) ? 12020
                                                        : 13000;
    return cudaSuccess;
}

inline cudaError_t cudaGetDeviceCount(int *count)
{
    *count = 1;
    cudaError_t status = fault("old-driver", cudaErrorInsufficientDriver);
    return status ? status : fault("no-device", cudaErrorNoDevice);
}

inline cudaError_t cudaGetDeviceProperties(cudaDeviceProp *properties, int)
{
    *properties = {"Simulated GPU", 6, 1};
    return cudaSuccess;
}

inline cudaError_t cudaSetDevice(int)
{
    return cudaSuccess;
}

inline cudaError_t cudaMemGetInfo(size_t *free_bytes, size_t *total_bytes)
{
    *free_bytes = *total_bytes = (size_t)1 << 30;
    return cudaSuccess;
}

template <typename Kernel> cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *, Kernel)
{
    return fault("old-card", cudaErrorNoKernelImageForDevice);
}

inline cudaError_t cudaHostRegister(void *memory, size_t size, unsigned)
{
    memset(memory, 0xA5, size);
    return cudaSuccess;
}

inline cudaError_t cudaHostUnregister(void *)
{
    return cudaSuccess;
}

inline cudaError_t cudaMalloc(void **memory, size_t size)
{
    static std::atomic<int> allocations;
    const cudaError_t full = cudaErrorMemoryAllocation;
    if (fault("full", full) || nth_fault("memory:", ++allocations, full) || !(*memory = malloc(size)))
        return full;
    memset(*memory, 0xA5, size);
    return cudaSuccess;
}

inline cudaError_t cudaFree(void *memory)
{
    free(memory);
    return cudaSuccess;
}

inline cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned)
{
    static std::atomic<int> streams;
    if (nth_fault("stream:", ++streams, cudaErrorLaunchFailure))
        device_lost = true;
    *stream = new std::vector<std::function<void()>>;
    return cudaSuccess;
}

inline cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
    for (auto &step : *stream)
        step();
    stream->clear();
    return cudaSuccess;
}

inline cudaError_t cudaStreamDestroy(cudaStream_t stream)
{
    delete stream;
    return cudaSuccess;
}

inline cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned)
{
    *event = new cudaStream_t();
    return cudaSuccess;
}

inline cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream)
{
    *event = stream;
    return cudaSuccess;
}

inline cudaError_t cudaEventSynchronize(cudaEvent_t event)
{
    static std::atomic<int> waits;
    cudaStreamSynchronize(*event);
    if (device_lost)
        return cudaErrorLaunchFailure;
    return ++waits > 160 ? fault("mid-job", cudaErrorLaunchFailure) : cudaSuccess;
}

inline cudaError_t cudaEventDestroy(cudaEvent_t event)
{
    delete event;
    return cudaSuccess;
}

inline cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size, cudaMemcpyKind,
                                   cudaStream_t stream)
{
    stream->emplace_back([=] { memcpy(to, from, size); });
    return cudaSuccess;
}

inline cudaError_t cudaMemsetAsync(void *memory, int value, size_t size, cudaStream_t stream)
{
    stream->emplace_back([=] { memset(memory, value, size); });
    return cudaSuccess;
}

template <typename Argument>
cudaError_t cudaLaunchKernel(void (*kernel)(Argument), dim3 grid, dim3 block, void **arguments, size_t,
                             cudaStream_t stream)
{
    stream->emplace_back([=, argument = *(Argument *)arguments[0]] {
        gridDim = grid;
        blockDim = block;
        for (blockIdx.x = 0; blockIdx.x < grid.x; blockIdx.x++)
            for (threadIdx.x = 0; threadIdx.x < block.x; threadIdx.x++)
                kernel(argument);
    });
    return cudaSuccess;
}

inline void atomicAdd(unsigned long long *sum, unsigned long long more)
{
    __atomic_fetch_add(sum, more + fault("miscounts", cudaErrorLaunchFailure), __ATOMIC_RELAXED);
}

inline void atomicAdd(unsigned *sum, unsigned more)
{
    *sum += more;
}

inline void atomicOr(unsigned *bits, unsigned more)
{
    *bits |= more;
}
