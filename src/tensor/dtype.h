/* The types of a tensor's elements. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* In the order of the safetensors library, whose writer stores later types first. */
typedef enum {
    DTYPE_BOOL,
    DTYPE_F4,
    DTYPE_F6_E2M3,
    DTYPE_F6_E3M2,
    DTYPE_U8,
    DTYPE_I8,
    DTYPE_F8_E5M2,
    DTYPE_F8_E4M3,
    DTYPE_F8_E8M0,
    DTYPE_F8_E4M3FNUZ,
    DTYPE_F8_E5M2FNUZ,
    DTYPE_I16,
    DTYPE_U16,
    DTYPE_F16,
    DTYPE_BF16,
    DTYPE_I32,
    DTYPE_U32,
    DTYPE_F32,
    DTYPE_C64,
    DTYPE_F64,
    DTYPE_I64,
    DTYPE_U64,
    DTYPE_COUNT,
} Dtype;

const char *dtype_name(Dtype dtype);
bool dtype_from_name(const char *name, Dtype *dtype);
unsigned dtype_bits(Dtype dtype);

/* Bytes per element, for types of at least one byte. */
size_t dtype_size(Dtype dtype);

/* E4M3, E5M2, F16, BF16, F32 and F64. Every other type is carried through unchanged. */
bool dtype_is_computable(Dtype dtype);
bool dtype_is_integer(Dtype dtype);

#define DTYPE_IS_FP8(dtype) ((dtype) == DTYPE_F8_E4M3 || (dtype) == DTYPE_F8_E5M2)

/* One element from its bits, for the odd scalar. False for complex numbers and the rarer 8-bit floats. */
bool dtype_decode(Dtype dtype, uint64_t bits, double *value);

/* The narrowest type that holds every value of two that can be computed on. */
Dtype dtype_holding(Dtype a, Dtype b);
