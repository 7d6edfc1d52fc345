#pragma once

#include "compute/device.h"

/* Runs every kernel on random bits of every dtype, and compares the bytes with the portable code's. */
bool self_test(const Device *device, Error *error);
