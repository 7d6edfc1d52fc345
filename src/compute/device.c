#include "compute/device.h"

#include "base/text.h"
#include "base/thread.h"
#include "compute/cpu.h"
#include "compute/cuda_loader.h"
#include "compute/self_test.h"

#include <stdlib.h>
#include <string.h>

enum {
    DEFAULT_MAX_THREADS = 8 /* writes to one file take turns, so more gain nothing */
};

bool device_parse(const char *text, DeviceChoice *choice, Error *error)
{
    static const char *const names[] = {
        [DEVICE_AUTO] = "auto", [DEVICE_CPU] = "cpu", [DEVICE_PORTABLE] = "portable", [DEVICE_CUDA] = "cuda"};
    for (DeviceKind kind = 0; kind < COUNT_OF(names); kind++) {
        *choice = (DeviceChoice){kind, 0};
        if (strcasecmp(text, names[kind]) == 0)
            return true;
    }
    const char *digits = after_prefix(text, "cuda:");
    if (!digits || !*digits || strlen(digits) > 3 || digits[strspn(digits, "0123456789")])
        return fail_usage(error, "\"%.40s\" is not auto, cpu, portable, cuda or cuda:N", text);
    *choice = (DeviceChoice){DEVICE_CUDA, (int)strtol(digits, NULL, 10)};
    return true;
}

bool device_open(Device *device, DeviceChoice choice, Error *error)
{
    *device = (Device){.index = choice.index};
    if (choice.kind == DEVICE_CUDA) {
        device->backend = cuda_load(error);
        append(device->id, sizeof device->id, "cuda:%d", choice.index);
    } else {
        device->backend = choice.kind == DEVICE_PORTABLE ? &portable_backend : &cpu_backend;
        append(device->id, sizeof device->id, "cpu");
    }
    /* Drivers and cards vary more than any test suite, and a wrong merge looks like a right one. */
    return device->backend && device->backend->probe(choice.index, &device->info, error) &&
           (choice.kind != DEVICE_CUDA || self_test(device, error));
}

bool device_is_gpu(const Device *device)
{
    return device->backend != &cpu_backend && device->backend != &portable_backend;
}

void device_add_advice(Error *error)
{
    if (error->kind == ERROR_DEVICE)
        append(error->message, sizeof error->message, " (--device cpu needs no GPU; see `sdbench doctor`)");
}

unsigned device_default_workers(const Device *device)
{
    return GREATER(LESSER(thread_processors(), DEFAULT_MAX_THREADS), device->backend->default_lanes);
}
