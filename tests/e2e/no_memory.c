/* Preloaded into sdbench. A place that allocates is told by the program's own last few calls, whatever
 * library lies between. With "no-memory:N" in FAULT, the first allocation from the Nth place fails, so a few
 * hundred runs reach them all. With N = 0 none fails, and the number of places is printed at exit. */
#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>

#define FAULT_NAME "no-memory:"

enum {
    FRAMES = 24,
    OWN_FRAMES = 3,
    PROGRAM_BYTES = 64 << 20,
    SLOTS = 1 << 16
};

static long doomed = -1;
static _Atomic long places;
static _Atomic uint64_t seen[SLOTS];
static _Thread_local bool unwinding __attribute__((tls_model("initial-exec")));

__attribute__((constructor)) static void start(void)
{
    void *frame;
    backtrace(&frame, 1); /* its first call loads a library */
    const char *faults = getenv("FAULT"), *wanted = faults ? strstr(faults, FAULT_NAME) : NULL;
    if (wanted)
        doomed = strtol(wanted + strlen(FAULT_NAME), NULL, 10);
}

__attribute__((destructor)) static void finish(void)
{
    if (doomed == 0)
        dprintf(2, "%ld places allocate\n", places);
}

static bool is_new(uint64_t key)
{
    for (uint64_t slot = key >> 32;; slot++) {
        uint64_t held = 0;
        if (atomic_compare_exchange_strong(&seen[slot % SLOTS], &held, key) || held == key)
            return !held;
    }
}

static bool must_fail(void)
{
    if (doomed < 0 || (doomed && places >= doomed) || unwinding)
        return false;
    void *frames[FRAMES];
    unwinding = true;
    int depth = backtrace(frames, FRAMES);
    unwinding = false;
    uint64_t key = 0;
    for (int i = 0, own = 0; i < depth && own < OWN_FRAMES; i++) {
        uintptr_t offset = (uintptr_t)frames[i] - getauxval(AT_PHDR);
        if (offset < PROGRAM_BYTES) {
            key = (key + offset) * 0x9E3779B97F4A7C15;
            own++;
        }
    }
    if (!is_new(key | 1) || ++places != doomed)
        return false;
    if (getenv("FAULT_TRACE"))
        backtrace_symbols_fd(frames, depth, 2);
    errno = ENOMEM;
    return true;
}

#define FAIL_OR_CALL(name, ...)                                                                              \
    static __typeof__(&name) _Atomic real;                                                                   \
    if (!real)                                                                                               \
        real = (__typeof__(&name))dlsym(RTLD_NEXT, #name);                                                   \
    return must_fail() ? NULL : real(__VA_ARGS__)

void *malloc(size_t size)
{
    FAIL_OR_CALL(malloc, size);
}

void *calloc(size_t count, size_t size)
{
    FAIL_OR_CALL(calloc, count, size);
}

void *realloc(void *old, size_t size)
{
    FAIL_OR_CALL(realloc, old, size);
}

void *aligned_alloc(size_t alignment, size_t size)
{
    FAIL_OR_CALL(aligned_alloc, alignment, size);
}
