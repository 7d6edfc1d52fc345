#pragma once

#include "compute/device.h"

/* Runs every kernel on random bits of every dtype, and compares the bytes with the portable code's. */
bool self_test(const Device *device, Error *error);

/* The same for matrix products, apart because it loads the library that multiplies. */
bool self_test_products(const Device *device, Error *error);

/* And for filters, against a wave whose result is known. */
bool self_test_transforms(const Device *device, Error *error);
