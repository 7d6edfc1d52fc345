#pragma once

#include "compute/cuda_loader.h"
#include "compute/device.h"

#include "unit.h"

/* Skips the test where there is no GPU. One that is there and computes wrongly is a failure. */
static inline Device open_or_skip(DeviceKind kind)
{
    Error error;
    Device device;
    const Backend *gpu = kind == DEVICE_CUDA ? cuda_load(&error) : NULL;
    if (kind == DEVICE_CUDA && !(gpu && gpu->probe(0, &device.info, &error))) {
        print_message("%s\n", error.message);
        skip();
    }
    if (!device_open(&device, (DeviceChoice){kind, 0}, &error))
        fail_msg("%s", error.message);
    return device;
}
