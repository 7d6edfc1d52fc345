/* What the environment chooses: a fault, randomness, the card's size, and a file for the counters. */
#include "runtime.h"

#include "base/random.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>

/* Tells `sdbench doctor --gpu-check` that no card is involved. */
const char sdbench_stand_in[] = "the module's PTX, run on the CPU";

const char *chosen_fault;
_Thread_local const char *running_kernel;

static uint64_t nan_seed, order_seed; /* 0 where there is to be no randomness */
static size_t capacity;
static bool initcheck;

static pthread_mutex_t counting = PTHREAD_MUTEX_INITIALIZER;
static int64_t counts[COUNTERS], peaks[COUNTERS];

static uint64_t number_from(const char *variable, uint64_t otherwise)
{
    const char *text = getenv(variable);
    return text && *text ? strtoull(text, NULL, 10) : otherwise;
}

__attribute__((constructor)) static void read_switches(void)
{
    const char *fault = getenv("FAKE_CUDA");
    chosen_fault = fault && *fault ? fault : NULL;
    nan_seed = number_from("PTX_RANDOM_NANS", 0);
    order_seed = number_from("PTX_RANDOM_ORDER", 0);
    initcheck = number_from("PTX_INITCHECK", 1);
    capacity = number_from("PTX_MEMORY_MB", 8192) << 20;
}

const char *fault_argument(const char *name)
{
    size_t length = strlen(name);
    return chosen_fault && strncmp(chosen_fault, name, length) == 0 && chosen_fault[length] == ':'
               ? chosen_fault + length + 1
               : NULL;
}

bool fault_is_at(const char *name, int64_t number)
{
    const char *argument = fault_argument(name);
    return argument && strtoll(argument, NULL, 10) == number;
}

size_t device_capacity(void)
{
    return capacity;
}

bool checks_initialisation(void)
{
    return initcheck;
}

static uint64_t draw(uint64_t seed)
{
    static _Thread_local uint64_t drawn;
    return random_bits(seed, drawn++);
}

/* Without a seed, the NaNs that NVIDIA's cards make, which are not those of x86 or Arm. */
uint32_t f32_nan(void)
{
    return nan_seed ? 0x7FC00000 | (uint32_t)draw(nan_seed) : 0x7FFFFFFF;
}

uint64_t f64_nan(void)
{
    return nan_seed ? 0x7FF8000000000000 | draw(nan_seed) : 0xFFF8000000000000;
}

static bool are_coprime(uint64_t a, uint64_t b)
{
    for (uint64_t rest; b; a = b, b = rest)
        rest = a % b;
    return a == 1;
}

Permutation choose_order(uint64_t count)
{
    if (!order_seed)
        return (Permutation){count, 0, 1};
    Permutation order = {count, draw(order_seed) % count, draw(order_seed) % count};
    while (!are_coprime(count, order.step))
        order.step++;
    return order;
}

void runtime_abort(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fprintf(stderr, "PTX runtime: %s: ", running_kernel ? running_kernel : "outside the kernels");
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    abort();
}

int64_t counter_add(Counter counter, int64_t more)
{
    pthread_mutex_lock(&counting);
    int64_t value = counts[counter] += more;
    peaks[counter] = MAX(peaks[counter], value);
    pthread_mutex_unlock(&counting);
    return value;
}

/* A line of JSON for each process. */
__attribute__((destructor)) static void write_counts(void)
{
    static const char *const names[COUNTERS] = {"launches",     "waits",        "uploaded", "downloaded",
                                                "allocations",  "pins",         "products", "plans",
                                                "device_bytes", "pinned_bytes", "streams"};
    const char *path = getenv("PTX_COUNTS");
    FILE *file = path ? fopen(path, "ae") : NULL;
    if (!file)
        return;
    for (Counter counter = 0; counter < COUNTERS; counter++) {
        fprintf(file, "%s\"%s\": %" PRId64, counter ? ", " : "{", names[counter], counts[counter]);
        if (counter >= COUNT_DEVICE_BYTES)
            fprintf(file, ", \"peak_%s\": %" PRId64, names[counter], peaks[counter]);
    }
    fputs("}\n", file);
    fclose(file);
}
