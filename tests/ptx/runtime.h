/* A CUDA runtime that runs translated PTX on the CPU. It is compiled against NVIDIA's headers, and linked
 * with the very object that the real module is made of. docs/development.md lists its switches and its
 * limits. */
#pragma once

#include "kernel.h"

#include <cuda_runtime_api.h>

/* switches.c */
typedef enum {
    COUNT_LAUNCHES,
    COUNT_WAITS,
    COUNT_UPLOADED,
    COUNT_DOWNLOADED,
    COUNT_ALLOCATIONS,
    COUNT_PINS,
    COUNT_PRODUCTS,
    COUNT_PLANS,
    COUNT_DEVICE_BYTES, /* this and what follows go down again, and their peaks are reported too */
    COUNT_PINNED_BYTES,
    COUNT_STREAMS,
    COUNTERS
} Counter;

/* Returns the new value. */
int64_t counter_add(Counter counter, int64_t more);

/* What follows "NAME:" in the chosen fault, or NULL. */
const char *fault_argument(const char *name);
bool fault_is_at(const char *name, int64_t number);

size_t device_capacity(void);
bool checks_initialisation(void);

/* A permutation of the numbers below `count`; the identity unless the order is random. */
typedef struct {
    uint64_t count, start, step;
} Permutation;

Permutation choose_order(uint64_t count);

static inline uint64_t permuted(Permutation order, uint64_t i)
{
    return (order.start + i * order.step) % order.count;
}

extern _Thread_local const char *running_kernel;

/* memory.c: where the host has a range of device memory, which must lie within one allocation. */
void *device_range(const void *address, size_t size, size_t alignment, Access access);

/* For what a library allocates by itself. False if the card is full. */
bool memory_reserve(size_t size);
void memory_release(size_t size);

/* runtime.c: copies `argument`, and calls `run` on it when the stream is waited for. */
void stream_add(cudaStream_t stream, void (*run)(void *argument), const void *argument, size_t size);

/* blocks.c */
typedef struct {
    const Kernel *kernel;
    dim3 grid, block;
    size_t shared_size, parameters_size;
    _Alignas(16) char parameters[4096];
} Launch;

void launch_run(void *argument);
