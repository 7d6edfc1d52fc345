/* Device memory, pinned memory, and copies between them. */
#include "runtime.h"

#include <inttypes.h>
#include <pthread.h>

enum {
    ALIGNMENT = 256,
    POISONED_BYTES = 64 << 20, /* the rest stays untouched, so that filling the card costs nothing */
    HOST_POISON = 0xB6,        /* not the device's, or two unwritten arrays would compare equal */
    MAX_PINNED = 4096
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static size_t used;
static Span pinned[MAX_PINNED];
static size_t pinned_count;

void bad_access(Space space, uint64_t address, size_t size, size_t limit)
{
    static const char *const names[] = {[SPACE_PARAM] = "parameter",
                                        [SPACE_LOCAL] = "local",
                                        [SPACE_SHARED] = "shared",
                                        [SPACE_GLOBAL] = "global"};
    if (!limit)
        runtime_abort("an access to %s memory that is not allocated", names[space]);
    runtime_abort("%s access to %s memory: %zu bytes at offset %" PRIu64 " of %zu",
                  address < limit && size <= limit - address ? "a misaligned" : "an out-of-bounds",
                  names[space], size, address, limit);
}

void unwritten_read(uint64_t offset, size_t limit)
{
    runtime_abort("a read of global memory that nothing has written, at offset %" PRIu64 " of %zu", offset,
                  limit);
}

void *device_range(const void *address, size_t size, size_t alignment, Access access)
{
    Span span = allocation_of((uintptr_t)address);
    uint64_t offset = offset_of((uintptr_t)address);
    if (offset % alignment || offset >= span.size || size > span.size - offset)
        bad_access(SPACE_GLOBAL, offset, size, span.size);
    const char *unwritten =
        span.written && access == ACCESS_READ ? memchr(span.written + offset, false, size) : NULL;
    if (unwritten)
        unwritten_read((uint64_t)(unwritten - span.written), span.size);
    if (span.written && access == ACCESS_WRITE)
        memset(span.written + offset, true, size);
    return span.start + offset;
}

bool memory_reserve(size_t size)
{
    pthread_mutex_lock(&lock);
    bool fits = size <= device_capacity() - used && !fault_is("full");
    used += fits ? size : 0;
    pthread_mutex_unlock(&lock);
    if (fits)
        counter_add(COUNT_DEVICE_BYTES, (int64_t)size);
    return fits;
}

void memory_release(size_t size)
{
    counter_add(COUNT_DEVICE_BYTES, -(int64_t)size);
    pthread_mutex_lock(&lock);
    used -= size;
    pthread_mutex_unlock(&lock);
}

cudaError_t cudaMemGetInfo(size_t *free_bytes, size_t *total)
{
    /* As when another program takes memory just after the question. */
    *total = device_capacity() + (fault_is("overstated") ? (size_t)8 << 30 : 0);
    pthread_mutex_lock(&lock);
    *free_bytes = *total - used;
    pthread_mutex_unlock(&lock);
    return cudaSuccess;
}

/* Numbers are used in turn, so that a pointer to freed memory stays invalid for long. */
cudaError_t cudaMalloc(void **address, size_t size)
{
    static size_t number;
    if (fault_is_at("memory", counter_add(COUNT_ALLOCATIONS, 1)) || !memory_reserve(size))
        return cudaErrorMemoryAllocation;
    char *start = aligned_alloc(ALIGNMENT, size + ALIGNMENT - size % ALIGNMENT);
    char *written = checks_initialisation() ? calloc(size + 1, 1) : NULL;
    if (!start || (!written && checks_initialisation()))
        runtime_abort("the host has no memory for %zu bytes", size);
    memset(start, POISON, MIN(size, POISONED_BYTES));
    pthread_mutex_lock(&lock);
    do
        number = number % (MAX_ALLOCATIONS - 1) + 1;
    while (allocations[number].start);
    allocations[number] = (Span){start, size, written};
    *address = (void *)DEVICE_ADDRESS(number); /* NOLINT(performance-no-int-to-ptr) */
    pthread_mutex_unlock(&lock);
    return cudaSuccess;
}

/* Unlike the real one it waits for no stream, so a step that is still queued will find the memory gone. */
cudaError_t cudaFree(void *address)
{
    Span span = allocation_of((uintptr_t)address);
    if (!address)
        return cudaSuccess;
    if (!span.start || offset_of((uintptr_t)address))
        runtime_abort("cudaFree of what is no allocation");
    pthread_mutex_lock(&lock);
    allocations[((uintptr_t)address - WINDOW(SPACE_GLOBAL)) >> OFFSET_BITS] = (Span){0};
    pthread_mutex_unlock(&lock);
    free(span.start);
    free(span.written);
    memory_release(span.size);
    return cudaSuccess;
}

/* Under the lock. */
static Span *find_pinned(const char *start, size_t size)
{
    for (Span *span = pinned; span < pinned + pinned_count; span++)
        if (start >= span->start && start + size <= span->start + span->size)
            return span;
    runtime_abort("%zu bytes of host memory are not pinned", size);
}

cudaError_t cudaHostRegister(void *start, size_t size, unsigned flags)
{
    (void)flags;
    memset(start, HOST_POISON, MIN(size, POISONED_BYTES));
    counter_add(COUNT_PINS, 1);
    counter_add(COUNT_PINNED_BYTES, (int64_t)size);
    pthread_mutex_lock(&lock);
    if (pinned_count == MAX_PINNED)
        runtime_abort("too many pinned ranges");
    pinned[pinned_count++] = (Span){start, size, NULL};
    pthread_mutex_unlock(&lock);
    return cudaSuccess;
}

cudaError_t cudaHostUnregister(void *start)
{
    pthread_mutex_lock(&lock);
    Span *span = find_pinned(start, 1);
    counter_add(COUNT_PINNED_BYTES, -(int64_t)span->size);
    *span = pinned[--pinned_count];
    pthread_mutex_unlock(&lock);
    return cudaSuccess;
}

typedef struct {
    void *to;
    const void *from;
    size_t size;
    enum cudaMemcpyKind kind;
    bool asynchronous;
} Copy;

static void run_copy(void *argument)
{
    const Copy *copy = argument;
    bool up = copy->kind == cudaMemcpyHostToDevice, down = copy->kind == cudaMemcpyDeviceToHost;
    if (copy->asynchronous && (up || down)) {
        pthread_mutex_lock(&lock);
        find_pinned(up ? copy->from : copy->to, copy->size);
        pthread_mutex_unlock(&lock);
    }
    memcpy(down ? copy->to : device_range(copy->to, copy->size, 1, ACCESS_WRITE),
           up ? copy->from : device_range(copy->from, copy->size, 1, ACCESS_READ), copy->size);
    if (down && fault_is("bad-copies"))
        ((char *)copy->to)[copy->size - 1] ^= 1;
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size, enum cudaMemcpyKind kind,
                            cudaStream_t stream)
{
    if (kind != cudaMemcpyDeviceToDevice)
        counter_add(kind == cudaMemcpyHostToDevice ? COUNT_UPLOADED : COUNT_DOWNLOADED, (int64_t)size);
    if (size)
        stream_add(stream, run_copy, &(Copy){to, from, size, kind, stream != NULL}, sizeof(Copy));
    return cudaSuccess;
}

cudaError_t cudaMemcpy(void *to, const void *from, size_t size, enum cudaMemcpyKind kind)
{
    return cudaMemcpyAsync(to, from, size, kind, NULL);
}

typedef struct {
    void *address;
    int value;
    size_t size;
} Fill;

static void run_fill(void *argument)
{
    const Fill *fill = argument;
    memset(device_range(fill->address, fill->size, 1, ACCESS_WRITE), fill->value, fill->size);
}

cudaError_t cudaMemsetAsync(void *address, int value, size_t size, cudaStream_t stream)
{
    if (size)
        stream_add(stream, run_fill, &(Fill){address, value, size}, sizeof(Fill));
    return cudaSuccess;
}
