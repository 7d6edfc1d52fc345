/* Each dtype's name and width, and decoding a single value. */
#include "tensor/dtype.h"

#include "base/macros.h"

#include <math.h>
#include <string.h>

typedef enum {
    INTEGER,
    COMPUTED,
    CARRIED
} Treatment;

static const struct {
    const char *name;
    unsigned bits;
    Treatment treatment;
} dtypes[DTYPE_COUNT] = {
    [DTYPE_BOOL] = {"BOOL", 8, INTEGER},
    [DTYPE_F4] = {"F4", 4, CARRIED},
    [DTYPE_F6_E2M3] = {"F6_E2M3", 6, CARRIED},
    [DTYPE_F6_E3M2] = {"F6_E3M2", 6, CARRIED},
    [DTYPE_U8] = {"U8", 8, INTEGER},
    [DTYPE_I8] = {"I8", 8, INTEGER},
    [DTYPE_F8_E5M2] = {"F8_E5M2", 8, COMPUTED},
    [DTYPE_F8_E4M3] = {"F8_E4M3", 8, COMPUTED},
    [DTYPE_F8_E8M0] = {"F8_E8M0", 8, CARRIED},
    [DTYPE_F8_E4M3FNUZ] = {"F8_E4M3FNUZ", 8, CARRIED},
    [DTYPE_F8_E5M2FNUZ] = {"F8_E5M2FNUZ", 8, CARRIED},
    [DTYPE_I16] = {"I16", 16, INTEGER},
    [DTYPE_U16] = {"U16", 16, INTEGER},
    [DTYPE_F16] = {"F16", 16, COMPUTED},
    [DTYPE_BF16] = {"BF16", 16, COMPUTED},
    [DTYPE_I32] = {"I32", 32, INTEGER},
    [DTYPE_U32] = {"U32", 32, INTEGER},
    [DTYPE_F32] = {"F32", 32, COMPUTED},
    [DTYPE_C64] = {"C64", 64, CARRIED},
    [DTYPE_F64] = {"F64", 64, COMPUTED},
    [DTYPE_I64] = {"I64", 64, INTEGER},
    [DTYPE_U64] = {"U64", 64, INTEGER},
};

const char *dtype_name(Dtype dtype)
{
    return dtypes[dtype].name;
}

bool dtype_from_name(const char *name, Dtype *dtype)
{
    for (Dtype candidate = 0; candidate < DTYPE_COUNT; candidate++) {
        if (strcasecmp(name, dtypes[candidate].name) == 0) {
            *dtype = candidate;
            return true;
        }
    }
    return false;
}

unsigned dtype_bits(Dtype dtype)
{
    return dtypes[dtype].bits;
}

size_t dtype_size(Dtype dtype)
{
    return dtypes[dtype].bits / 8;
}

bool dtype_is_computable(Dtype dtype)
{
    return dtypes[dtype].treatment == COMPUTED;
}

bool dtype_is_integer(Dtype dtype)
{
    return dtypes[dtype].treatment == INTEGER;
}

/* E4M3 has no infinities, and spends only its last code on NaN. */
static double decode_float(uint64_t bits, int exponent_bits, int fraction_bits, bool has_infinity)
{
    uint64_t one = UINT64_C(1) << fraction_bits, fraction = bits % one;
    int top = (1 << exponent_bits) - 1, exponent = (int)(bits >> fraction_bits) & top;
    double sign = bits >> (exponent_bits + fraction_bits) ? -1 : 1;
    if (exponent == top && (has_infinity || fraction == one - 1))
        return fraction ? NAN : sign * INFINITY;
    return sign *
           ldexp((double)(exponent ? one + fraction : fraction), MAX(exponent, 1) - top / 2 - fraction_bits);
}

bool dtype_decode(Dtype dtype, uint64_t bits, double *value)
{
    static const int exponent_bits[DTYPE_COUNT] = {
        [DTYPE_F8_E4M3] = 4, [DTYPE_F8_E5M2] = 5, [DTYPE_F16] = 5,
        [DTYPE_BF16] = 8,    [DTYPE_F32] = 8,     [DTYPE_F64] = 11};
    int width = (int)dtype_bits(dtype), exponent = exponent_bits[dtype];
    bool negative = *dtype_name(dtype) == 'I' && bits >> (width - 1);
    if (exponent)
        *value = decode_float(bits, exponent, width - 1 - exponent, dtype != DTYPE_F8_E4M3);
    else
        *value = negative ? -(double)(-bits & (UINT64_MAX >> (64 - width))) : (double)bits;
    return exponent || dtype_is_integer(dtype);
}

Dtype dtype_holding(Dtype a, Dtype b)
{
    if (a == b || dtype_size(a) != dtype_size(b))
        return dtype_size(a) > dtype_size(b) ? a : b;
    return DTYPE_IS_FP8(a) ? DTYPE_BF16 : DTYPE_F32;
}
