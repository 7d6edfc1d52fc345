#pragma once

#include "base/path.h"
#include "compute/cuda_loader.h"
#include "compute/device.h"

#include <stdlib.h>

#include "unit.h"

static inline Device open_device(DeviceKind kind)
{
    Error error;
    Device device;
    if (!device_open(&device, (DeviceChoice){kind, 0}, &error))
        fail_msg("%s", error.message);
    return device;
}

/* By its path from this program's folder, so that the tests run from anywhere. */
static inline void use_module(const char *way)
{
    char *program = realpath("/proc/self/exe", NULL), *folder = path_folder(program),
         *path = path_join(folder, way);
    setenv(CUDA_MODULE_VARIABLE, path, true);
    free(program);
    free(folder);
    free(path);
}

static inline void use_simulated_gpu(void)
{
    use_module("../simulated-cuda.so");
}

/* Skips the test where there is none. One that is there and computes wrongly is a failure. */
static inline void use_real_gpu(void)
{
    use_module("../../sdbench-cuda.so");
    Error error;
    Device device;
    if (!device_find(&device, (DeviceChoice){DEVICE_CUDA, 0}, &error)) {
        print_message("%s\n", error.message);
        skip();
    }
}
