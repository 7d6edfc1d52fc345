#pragma once

#include "compute/device.h"

/* Blends every F16 bit pattern on a device, and compares the bytes with the portable kernels'. */
bool self_test(const Device *device, Error *error);
