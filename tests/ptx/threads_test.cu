/* Kernels for testing the runtime itself. `threads-test NAME` runs one, and prints what its threads wrote;
 * tests/e2e/test_ptx_runtime.py knows what that should be. */
#include <stdio.h>
#include <string.h>

enum {
    BLOCKS = 2,
    THREADS = 96,
    ALL = BLOCKS * THREADS
};

extern __shared__ unsigned dynamic[];
static __constant__ unsigned primes[] = {2, 3, 5, 7};

static __device__ unsigned own_index()
{
    return blockIdx.x * THREADS + threadIdx.x;
}

static __global__ void reverse(unsigned *out, int)
{
    __shared__ unsigned values[THREADS];
    values[threadIdx.x] = own_index();
    __syncthreads();
    out[own_index()] = values[THREADS - 1 - threadIdx.x];
}

/* Its barrier is missing. */
static __global__ void race(unsigned *out, int)
{
    dynamic[threadIdx.x] = own_index();
    out[own_index()] = dynamic[threadIdx.x ? threadIdx.x - 1 : 0];
}

static __global__ void count_votes(unsigned *out, int)
{
    if (threadIdx.x >= 80)
        return;
    out[own_index()] = __syncthreads_count(threadIdx.x % 3 == 0) +
                       100 * !!__syncthreads_or(own_index() == 7) +
                       1000 * !!__syncthreads_and(own_index() != 7);
}

static __global__ void shuffle(unsigned *out, int)
{
    unsigned i = own_index();
    out[i] = __shfl_up_sync(~0U, i, 3, 8) | __shfl_down_sync(~0U, i, 5) << 8 |
             __shfl_xor_sync(~0U, i, 6) << 16 | __shfl_sync(~0U, i, 18, 16) << 24;
}

/* Odd and even lanes meet apart from each other. */
static __global__ void diverge(unsigned *out, int)
{
    unsigned i = own_index();
    if (i % 2)
        out[i] = __ballot_sync(0xAAAAAAAA, i % 3 == 0);
    else
        out[i] = __match_any_sync(0x55555555, i / 8);
}

static __global__ void take_turns(unsigned *out, int)
{
    out[1 + atomicAdd(out, 1) % (ALL - 1)] = own_index();
}

static __global__ void look_up(unsigned *out, int)
{
    out[own_index()] = primes[own_index() % 4];
}

static __global__ void make_nan(unsigned *out, int zero)
{
    out[own_index()] = __float_as_uint(sqrtf((float)(zero - 1 - (int)own_index())));
}

static __global__ void overrun(unsigned *out, int)
{
    out[own_index() + 1] = 0;
}

static __global__ void misalign(unsigned *out, int zero)
{
    *(unsigned *)((char *)out + zero + 2) = 0;
}

static __global__ void overrun_shared(unsigned *out, int zero)
{
    *out = dynamic[THREADS + zero];
}

static __global__ void overrun_local(unsigned *out, int zero)
{
    unsigned values[8];
    for (int i = 0; i < 8; i++)
        values[i] = out[i];
    *out = values[8 + zero];
}

static __global__ void deadlock(unsigned *out, int)
{
    if (threadIdx.x == 0)
        __syncthreads();
    else
        *out = __ballot_sync(~0U, true);
}

int main(int, char **argv)
{
    static const struct {
        const char *name;
        void (*kernel)(unsigned *, int);
    } cases[] = {{"reverse", reverse},
                 {"race", race},
                 {"count_votes", count_votes},
                 {"shuffle", shuffle},
                 {"diverge", diverge},
                 {"take_turns", take_turns},
                 {"look_up", look_up},
                 {"make_nan", make_nan},
                 {"overrun", overrun},
                 {"misalign", misalign},
                 {"overrun_shared", overrun_shared},
                 {"overrun_local", overrun_local},
                 {"deadlock", deadlock},
                 {"use_after_free", reverse},
                 {"host_pointer", reverse},
                 {"no_wait", reverse},
                 {"not_pinned", reverse},
                 {"unwritten", take_turns}};
    auto is = [&](const char *name) { return strcmp(argv[1], name) == 0; };
    static unsigned values[ALL];
    unsigned *out;
    cudaStream_t stream;
    cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    cudaMalloc(&out, sizeof values);
    if (!is("not_pinned"))
        cudaHostRegister(values, sizeof values, cudaHostRegisterDefault);
    if (!is("unwritten"))
        cudaMemsetAsync(out, 0, sizeof values, stream);
    unsigned *target = is("host_pointer") ? values : out;
    int zero = 0;
    void *arguments[] = {&target, &zero};
    for (const auto &each : cases)
        if (is(each.name))
            cudaLaunchKernel(each.kernel, BLOCKS, THREADS, arguments, sizeof(unsigned) * THREADS, stream);
    cudaMemcpyAsync(values, out, sizeof values, cudaMemcpyDeviceToHost, stream);
    if (is("use_after_free"))
        cudaFree(out);
    if (!is("no_wait"))
        cudaStreamSynchronize(stream);
    for (unsigned value : values)
        printf("%u\n", value);
    return 0;
}
