/* What translated kernels are made of. */
#pragma once

#include "base/macros.h"

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_BLOCK_THREADS = 1024,
    MAX_PARAMETERS = 32,
    MAX_ALLOCATIONS = 1 << 16,
    OFFSET_BITS = 40,
    POISON = 0xA5 /* in memory that nothing has written */
};

typedef struct {
    char *start;
    size_t size;
    char *written; /* unless PTX_INITCHECK is 0, a flag for each byte of global memory */
} Span;

typedef enum {
    SPACE_PARAM = 1,
    SPACE_LOCAL,
    SPACE_SHARED,
    SPACE_GLOBAL
} Space;

/* An address holds its space, the number of its allocation, and an offset. So no overrun can land in another
 * allocation, and host code that follows a device pointer crashes. */
#define WINDOW(space) ((uint64_t)(space) << 60)
#define DEVICE_ADDRESS(allocation) (WINDOW(SPACE_GLOBAL) | (uint64_t)(allocation) << OFFSET_BITS)

typedef struct {
    uint32_t tid[3], ntid[3], ctaid[3], nctaid[3];
    uint32_t index; /* in its block */
    Span spaces[SPACE_GLOBAL];
} Thread;

typedef struct {
    const char *name;
    void (*run)(Thread *thread);
    unsigned max_threads;
    bool synchronises; /* its threads wait for each other */
    bool polls;        /* its blocks may wait for earlier ones */
    size_t shared_size;
    struct {
        size_t offset, size;
    } parameters[MAX_PARAMETERS]; /* ends with size 0 */
} Kernel;

/* The translation defines these. The first allocations are the module's own variables. */
extern const Kernel kernels[];
extern Span allocations[MAX_ALLOCATIONS];

/* switches.c */
extern const char *chosen_fault;
uint32_t f32_nan(void);
uint64_t f64_nan(void);
__attribute__((noreturn)) void runtime_abort(const char *format, ...) PRINTF_LIKE(1);

static inline bool fault_is(const char *name)
{
    return chosen_fault && strcmp(chosen_fault, name) == 0;
}

/* memory.c */
__attribute__((noreturn)) void bad_access(Space space, uint64_t address, size_t size, size_t limit);

typedef enum {
    ACCESS_READ, /* an atomic operation too */
    ACCESS_WRITE
} Access;

__attribute__((noreturn)) void unwritten_read(uint64_t offset, size_t limit);

static ALWAYS_INLINE void *span_at(Space space, Span span, uint64_t offset, size_t size)
{
    if (__builtin_expect(offset % size || offset >= span.size || size > span.size - offset, false))
        bad_access(space, offset, size, span.size);
    return span.start + offset;
}

static ALWAYS_INLINE Span allocation_of(uint64_t address)
{
    uint64_t number = (address - WINDOW(SPACE_GLOBAL)) >> OFFSET_BITS;
    return allocations[number < MAX_ALLOCATIONS ? number : 0];
}

static ALWAYS_INLINE uint64_t offset_of(uint64_t address)
{
    return address % (UINT64_C(1) << OFFSET_BITS);
}

static ALWAYS_INLINE void *global_at(uint64_t address, size_t size, Access access)
{
    Span span = allocation_of(address);
    void *at = span_at(SPACE_GLOBAL, span, offset_of(address), size);
    /* A word at a time. With a constant size these copies are single instructions, which no sanitizer slows.
     */
    const size_t piece = MIN(size, sizeof(uint64_t));
    const uint64_t all = UINT64_C(0x0101010101010101);
    for (size_t i = 0; span.written && i < size; i += piece) {
        char *written = span.written + offset_of(address) + i;
        uint64_t flags = all;
        if (access == ACCESS_WRITE)
            memcpy(written, &all, piece);
        else
            memcpy(&flags, written, piece);
        if (flags != all)
            unwritten_read(offset_of(address) + i, span.size);
    }
    return at;
}

static ALWAYS_INLINE void *param_at(const Thread *thread, uint64_t address, size_t size)
{
    return span_at(SPACE_PARAM, thread->spaces[SPACE_PARAM], address, size);
}

static ALWAYS_INLINE void *local_at(const Thread *thread, uint64_t address, size_t size)
{
    return span_at(SPACE_LOCAL, thread->spaces[SPACE_LOCAL], address, size);
}

static ALWAYS_INLINE void *shared_at(const Thread *thread, uint32_t address, size_t size)
{
    return span_at(SPACE_SHARED, thread->spaces[SPACE_SHARED], address, size);
}

static ALWAYS_INLINE void *generic_at(const Thread *thread, uint64_t address, size_t size, Access access)
{
    Space space = (Space)(address >> 60);
    return space >= SPACE_PARAM && space < SPACE_GLOBAL
               ? span_at(space, thread->spaces[space], address - WINDOW(space), size)
               : global_at(address, size, access);
}

#define LOCAL_MEMORY(size)                                                                                   \
    _Alignas(16) char local_memory[size];                                                                    \
    thread->spaces[SPACE_LOCAL] = (Span)                                                                     \
    {                                                                                                        \
        memset(local_memory, POISON, size), size                                                             \
    }

static ALWAYS_INLINE float f32_of_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static ALWAYS_INLINE double f64_of_bits(uint64_t bits)
{
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static ALWAYS_INLINE uint32_t f32_result(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return __builtin_expect(isnan(value), false) ? f32_nan() : bits;
}

static ALWAYS_INLINE uint64_t f64_result(double value)
{
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return __builtin_expect(isnan(value), false) ? f64_nan() : bits;
}

static inline float rootf(float value)
{
    return fault_is("bad-roots") ? nextafterf(sqrtf(value), 0) : sqrtf(value);
}

static inline double root(double value)
{
    return sqrt(value);
}

static inline __int128 saturated(double value, __int128 least, __int128 most, __int128 for_nan)
{
    return isnan(value)             ? for_nan
           : value <= (double)least ? least
           : value >= (double)most  ? most
                                    : (__int128)value;
}

/* Unlike fmin(), it passes over any NaN, and puts -0 below +0. */
static inline double float_min(double a, double b)
{
    return isnan(b) || a < b || (a == b && signbit(a)) ? a : b;
}

static inline double float_max(double a, double b)
{
    return -float_min(-a, -b);
}

static inline uint64_t bit_mask(uint64_t first, uint64_t count)
{
    return first > 63 ? 0 : (count > 63 ? UINT64_MAX : (UINT64_C(1) << count) - 1) << first;
}

static inline uint64_t bit_field(uint64_t bits, uint64_t first, uint64_t count)
{
    return (bits & bit_mask(first & 0xFF, count & 0xFF)) >> (first & 63);
}

static inline uint64_t bits_inserted(uint64_t field, uint64_t bits, uint64_t first, uint64_t count)
{
    uint64_t mask = bit_mask(first & 0xFF, count & 0xFF);
    return (bits & ~mask) | (field << (first & 63) & mask);
}

static inline uint32_t bits_reversed(uint32_t bits)
{
    uint32_t reversed = 0;
    for (int i = 0; i < 32; i++)
        reversed |= (bits >> i & 1) << (31 - i);
    return reversed;
}

/* Each digit of `choices` picks one of eight bytes or, with its high bit, that byte's sign. */
static inline uint32_t bytes_permuted(uint32_t low, uint32_t high, uint32_t choices)
{
    uint32_t result = 0;
    for (int i = 0; i < 4; i++, choices >>= 4) {
        uint32_t byte = ((uint64_t)high << 32 | low) >> 8 * (choices & 7) & 0xFF;
        result |= (choices & 8 ? (byte >> 7) * 0xFF : byte) << 8 * i;
    }
    return result;
}

/* blocks.c: each of these waits for the block, or for the warp's lanes in `mask`. */
unsigned block_count(Thread *thread, bool vote);
void warp_exchange(Thread *thread, uint32_t mask, uint64_t value);
uint32_t warp_read(Thread *thread, uint32_t mask, uint32_t value, int lane); /* its own if `lane` is -1 */
uint32_t warp_match(Thread *thread, uint32_t mask, uint64_t value, uint64_t wanted); /* the lanes with it */

typedef enum {
    SHUFFLE_UP,
    SHUFFLE_DOWN,
    SHUFFLE_BFLY,
    SHUFFLE_IDX
} Shuffle;

/* The lane that a shuffle reads, or -1 if that lies outside the caller's segment of the warp. */
int shuffle_source(const Thread *thread, Shuffle kind, uint32_t operand, uint32_t segments);
