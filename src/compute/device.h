/* Choosing where a job runs. */
#pragma once

#include "compute/backend.h"

typedef enum {
    DEVICE_AUTO,
    DEVICE_CPU,
    DEVICE_PORTABLE,
    DEVICE_CUDA
} DeviceKind;

typedef struct {
    DeviceKind kind;
    int index;
} DeviceChoice;

typedef struct {
    const Backend *backend;
    int index;
    char id[24]; /* "cpu" or "cuda:0" */
    DeviceInfo info;
} Device;

/* auto, cpu, portable, cuda or cuda:N. */
bool device_parse(const char *text, DeviceChoice *choice, Error *error);

/* Loads the CUDA module on first need. Here `auto` is the CPU: the caller knows when to try the GPU. */
bool device_open(Device *device, DeviceChoice choice, Error *error);

bool device_is_gpu(const Device *device);

/* Adds the way out to a device's failure. */
void device_add_advice(Error *error);

/* For a loop that streams files through it. */
unsigned device_default_workers(const Device *device);
