/* The CUDA back end. A lane is a stream with pinned memory; each worker thread has one, so one lane's read
 * or write overlaps the others' copies and kernels. */
#include "cublas.cuh"
#include "kernels.cuh"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    CHUNK_BYTES = 1 << 20,
    LANES = 8,
    BLOCK_THREADS = 256,
    ELEMENTS_PER_THREAD = 8,
    MAX_GRID = 4096
};

struct Lane {
    cudaStream_t stream;
    cudaEvent_t done;
    cublasHandle_t cublas; /* made on first need */
    Buffer tally;          /* a running total, never reset */
    Tally reported;
    Buffer sums;        /* made on first need */
    cudaError_t status; /* the first failure of a queued step */
};

PRINTF_LIKE(2) static bool refuse(Error *error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    error->kind = ERROR_DEVICE;
    vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
    return false;
}

static bool check(cudaError_t status, const char *doing, Error *error)
{
    return status == cudaSuccess || refuse(error, "CUDA failed %s: %s", doing, cudaGetErrorString(status));
}

static void remember(Lane *lane, cudaError_t status)
{
    if (lane->status == cudaSuccess)
        lane->status = status;
}

static bool find_device(int index, Error *error)
{
    int driver = 0, count = 0;
    cudaDriverGetVersion(&driver);
    if (driver == 0)
        return refuse(error, "no NVIDIA driver is installed");
    cudaError_t status = cudaGetDeviceCount(&count);
    if (status == cudaErrorInsufficientDriver)
        return refuse(error, "the NVIDIA driver is too old: it supports CUDA %d.%d, and this build needs %d",
                      driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000);
    if (status == cudaErrorNoDevice)
        return refuse(error, "the NVIDIA driver sees no GPU%s",
                      getenv("CUDA_VISIBLE_DEVICES") ? "; CUDA_VISIBLE_DEVICES is set" : "");
    if (!check(status, "to start", error))
        return false;
    return index < count || refuse(error, "there is no GPU %d; this machine has %d", index, count);
}

static bool probe(int index, DeviceInfo *info, Error *error)
{
    cudaDeviceProp properties;
    if (!find_device(index, error) ||
        !check(cudaGetDeviceProperties(&properties, index), "to describe the GPU", error))
        return false;
    snprintf(info->name, sizeof info->name, "%.100s", properties.name);

    size_t free_bytes, total_bytes;
    if (!check(cudaSetDevice(index), "to open the GPU", error) ||
        !check(cudaMemGetInfo(&free_bytes, &total_bytes), "to open the GPU", error))
        return false;
    info->memory_free = free_bytes;
    info->memory_total = total_bytes;

    cudaFuncAttributes attributes;
    cudaError_t status = cudaFuncGetAttributes(&attributes, combine_float_kernel);
    return status == cudaSuccess ||
           refuse(error, "this build cannot run on %s (compute capability %d.%d): %s", info->name,
                  properties.major, properties.minor, cudaGetErrorString(status));
}

static void buffer_free(Lane *lane, Buffer *buffer)
{
    if (!buffer->host)
        return;
    cudaStreamSynchronize(lane->stream); /* after a failed read, copies may still be queued */
    cudaFreeHost(buffer->host);
    cudaFree(buffer->device);
    *buffer = Buffer{};
}

static bool buffer_alloc(Lane *lane, size_t size, Buffer *buffer, Error *error)
{
    *buffer = Buffer{};
    void *host = nullptr, *device = nullptr;
    if (!check(cudaHostAlloc(&host, size, cudaHostAllocDefault), "to pin memory", error))
        return false;
    bool ok = check(cudaMalloc(&device, size), "to allocate GPU memory", error);
    *buffer = Buffer{(char *)host, ok ? (char *)device : nullptr, size};
    if (!ok)
        buffer_free(lane, buffer);
    return ok;
}

static void lane_close(Lane *lane)
{
    buffer_free(lane, &lane->tally);
    buffer_free(lane, &lane->sums);
    if (lane->cublas)
        cublas_load()->destroy(lane->cublas);
    if (lane->done)
        cudaEventDestroy(lane->done);
    if (lane->stream)
        cudaStreamDestroy(lane->stream);
    free(lane);
}

static Lane *lane_open(int index, Error *error)
{
    Lane *lane = (Lane *)calloc(1, sizeof *lane);
    if (!lane) {
        refuse(error, "out of memory");
        return nullptr;
    }
    /* A blocking event sleeps, where a stream would spin on a core that another lane could read with. */
    const unsigned sleeping = cudaEventBlockingSync | cudaEventDisableTiming;
    if (check(cudaSetDevice(index), "to open the GPU", error) &&
        check(cudaStreamCreateWithFlags(&lane->stream, cudaStreamNonBlocking), "to create a stream", error) &&
        check(cudaEventCreateWithFlags(&lane->done, sleeping), "to create an event", error) &&
        buffer_alloc(lane, sizeof(Tally), &lane->tally, error) &&
        check(cudaMemsetAsync(lane->tally.device, 0, sizeof(Tally), lane->stream), "to clear memory", error))
        return lane;
    lane_close(lane);
    return nullptr;
}

static void upload(Lane *lane, const Buffer *buffer, size_t offset, size_t size)
{
    remember(lane, cudaMemcpyAsync(buffer->device + offset, buffer->host + offset, size,
                                   cudaMemcpyHostToDevice, lane->stream));
}

static void download(Lane *lane, const Buffer *buffer, size_t offset, size_t size)
{
    remember(lane, cudaMemcpyAsync(buffer->host + offset, buffer->device + offset, size,
                                   cudaMemcpyDeviceToHost, lane->stream));
}

template <typename Step> static void launch(Lane *lane, void (*kernel)(Launch<Step>), const Step *step)
{
    Launch<Step> argument = {*step, step->tallied ? (Tally *)lane->tally.device : nullptr};
    void *arguments[] = {&argument};
    size_t blocks = step->count / ((size_t)BLOCK_THREADS * ELEMENTS_PER_THREAD) + 1;
    remember(lane, cudaLaunchKernel(kernel, dim3((unsigned)LESSER(blocks, (size_t)MAX_GRID)),
                                    dim3(BLOCK_THREADS), arguments, 0, lane->stream));
}

static void combine(Lane *lane, const Combine *step)
{
    launch(lane, combine_is_wide(step) ? combine_double_kernel : combine_float_kernel, step);
}

static void clip(Lane *lane, const Clip *step)
{
    launch(lane, clip_kernel, step);
}

static bool check_cublas(cublasStatus_t status, Error *error)
{
    return status == CUBLAS_STATUS_SUCCESS || refuse(error, "cuBLAS failed with status %d", (int)status);
}

/* cuBLAS stores by columns, so it is asked for the transpose: b' a'. */
static bool multiply(Lane *lane, const Product *step, Error *error)
{
    const Cublas *cublas = cublas_load();
    if (!cublas)
        return refuse(error, "cuBLAS is not installed: " CUBLAS_LIBRARY " cannot be loaded");
    if (!lane->cublas && !(check_cublas(cublas->create(&lane->cublas), error) &&
                           check_cublas(cublas->set_stream(lane->cublas, lane->stream), error)))
        return false;
    const double one = 1, zero = 0;
    return check_cublas(cublas->dgemm(lane->cublas, step->b.transposed ? CUBLAS_OP_T : CUBLAS_OP_N,
                                      step->a.transposed ? CUBLAS_OP_T : CUBLAS_OP_N, (int)step->columns,
                                      (int)step->rows, (int)step->depth, &one, step->b.data,
                                      (int)step->b.stride, step->a.data, (int)step->a.stride, &zero,
                                      step->out, (int)step->columns),
                        error);
}

static bool wait_for_steps(Lane *lane, Error *error)
{
    remember(lane, cudaEventRecord(lane->done, lane->stream));
    remember(lane, cudaEventSynchronize(lane->done));
    return check(lane->status, "during the job", error);
}

static bool finish(Lane *lane, Tally *tally, Error *error)
{
    download(lane, &lane->tally, 0, sizeof(Tally));
    if (!wait_for_steps(lane, error))
        return false;
    Tally total = *(const Tally *)lane->tally.host, before = lane->reported;
    Tally fresh = {total.nan - before.nan, total.inf - before.inf, total.overflow - before.overflow};
    tally_add(tally, &fresh);
    lane->reported = total;
    return true;
}

template <typename Sums> static bool sum(Lane *lane, const Reduce *step, Sums *sums, Error *error)
{
    static_assert(sizeof(Sums) <= sizeof(Distances));
    if (!lane->sums.host && !buffer_alloc(lane, SUMMING_THREADS * sizeof(Distances), &lane->sums, error))
        return false;
    Summing<Sums> argument = {*step, (Sums *)lane->sums.device};
    void *arguments[] = {&argument};
    remember(lane, cudaLaunchKernel(sum_kernel<Sums>, dim3((unsigned)SUMMING_THREADS / BLOCK_THREADS),
                                    dim3(BLOCK_THREADS), arguments, 0, lane->stream));
    remember(lane,
             cudaLaunchKernel(fold_kernel<Sums>, dim3(1), dim3(FOLDED_SUMS), arguments, 0, lane->stream));
    download(lane, &lane->sums, 0, FOLDED_SUMS * sizeof(Sums));
    if (!wait_for_steps(lane, error))
        return false;
    for (int i = 0; i < FOLDED_SUMS; i++)
        add_sums(sums, (const Sums *)lane->sums.host + i);
    return true;
}

extern "C" __attribute__((visibility("default"))) const Backend sdbench_backend = {
    .abi = BACKEND_ABI,
    .chunk_bytes = CHUNK_BYTES,
    .default_lanes = LANES,
    .probe = probe,
    .lane_open = lane_open,
    .lane_close = lane_close,
    .buffer_alloc = buffer_alloc,
    .buffer_free = buffer_free,
    .upload = upload,
    .download = download,
    .combine = combine,
    .clip = clip,
    .multiply = multiply,
    .compare = sum<Distances>,
    .describe = sum<Moments>,
    .finish = finish,
};
