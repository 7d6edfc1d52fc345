/* The merge formulas that are not linear, for one element, in float32. C and CUDA both compile this file,
 * and the AVX2 kernel is the compiler's vectorisation of it: so there are no branches but selections, and no
 * library functions that round differently from one machine to the next. */
#pragma once

#include "compute/element.h"

#include <float.h>

ELEMENT float euclidean_value(const Formula *step, float a, float b, float c)
{
    float p = step->of_a * (a - c), q = step->of_b * (b - c);
    return c + copysignf(sqrtf(p * p + q * q), (1 - step->alpha) * (a - c) + step->alpha * (b - c));
}

/* A magnitude's significand, in 1 to 2, and its exponent. 0 counts as 1. */
ELEMENT float significand_of(float magnitude, float *exponent)
{
    bool tiny = magnitude < FLT_MIN;
    uint32_t bits = bits_of_float(magnitude == 0 ? 1 : magnitude * (tiny ? 0x1p24F : 1));
    *exponent = (float)(int32_t)(bits >> 23) - (tiny && magnitude != 0 ? 127.0F + 24 : 127.0F);
    return float_of_bits((bits & 0x7FFFFF) | 0x3F800000);
}

/* For two significands, by the series of artanh. */
ELEMENT float log2_of_ratio(float top, float bottom)
{
    float t = (top - bottom) / (top + bottom), square = t * t;
    float sum = (((1.0F / 13 * square + 1.0F / 11) * square + 1.0F / 9) * square + 1.0F / 7) * square;
    return (((sum + 1.0F / 5) * square + 1.0F / 3) * square + 1) * t * (float)(2 / M_LN2);
}

/* For x within a half of 0, by the series of exp. */
ELEMENT float exp2_of_fraction(float x)
{
    x *= (float)M_LN2;
    float sum = (((1.0F / 5040 * x + 1.0F / 720) * x + 1.0F / 120) * x + 1.0F / 24) * x;
    return (((sum + 1.0F / 6) * x + 0.5F) * x + 1) * x + 1;
}

/* In two steps, to reach the subnormal numbers and infinity. `whole` is a whole number. */
ELEMENT float times_power_of_two(float value, float whole)
{
    whole = whole > -200 ? whole : -200;
    int32_t exponent = (int32_t)(whole < 200 ? whole : 200), half = exponent >> 1;
    return value * float_of_bits((uint32_t)(half + 127) << 23) *
           float_of_bits((uint32_t)(exponent - half + 127) << 23);
}

/* x^(1-alpha) y^alpha, as x (y/x)^alpha. `of_a` and `of_b` are those two powers of 0. */
ELEMENT float geometric_mean(const Formula *step, float x, float y)
{
    float x_exponent, y_exponent, x_part = significand_of(x, &x_exponent),
                                  y_part = significand_of(y, &y_exponent);
    float power = step->alpha * (y_exponent - x_exponent + log2_of_ratio(y_part, x_part));
    float whole = power + 0x1.8p23F - 0x1.8p23F;
    float mean = times_power_of_two(x_part * exp2_of_fraction(power - whole), x_exponent + whole);
    return mean * (x == 0 ? step->of_a : 1) * (y == 0 ? step->of_b : 1) + 0 * (x + y);
}

ELEMENT float multiply_value(const Formula *step, float a, float b, float c)
{
    return c + copysignf(geometric_mean(step, fabsf(a - c), fabsf(b - c)),
                         (1 - step->beta) * (a - c) + step->beta * (b - c));
}

ELEMENT float similarity_value(const Formula *step, float a, float b, float c)
{
    float larger = fabsf(a) < fabsf(b) ? b : a, smaller = fabsf(a) < fabsf(b) ? a : b;
    float ratio = smaller / larger, share = step->beta * (1 + (larger == 0 ? 1 : ratio)) / 2;
    return a + step->alpha * ((1 - share) * (b - c) + share / 2 * (b - a));
}

/* `of_a` and `of_b` are the smallest differences that are kept. */
ELEMENT float ties_value(const Formula *step, float a, float b, float c)
{
    float p = fabsf(a - c) < step->of_a ? 0 : a - c, q = fabsf(b - c) < step->of_b ? 0 : b - c;
    float both = (int32_t)(bits_of_float(p) ^ bits_of_float(q)) < 0 ? 0.0F : 0.5F;
    return c + step->alpha * ((p + q) * (p == 0 || q == 0 ? 1 : both));
}

ELEMENT float train_value(const Formula *step, float a, float b, float c)
{
    float both = fabsf(b - a) + fabsf(b - c), share = fabsf(b - a) / both;
    return a + 1.8F * step->alpha * (b - c) * (both == 0 ? 0 : share);
}

/* `of_a` is how much of a - c there is in b - c. */
ELEMENT float perpendicular_value(const Formula *step, float a, float b, float c)
{
    return a + step->alpha * (b - c - step->of_a * (a - c));
}

/* Chris Wellons's constants for a 32-bit hash of low bias. Vectors multiply no wider. */
ELEMENT uint32_t scrambled(uint32_t bits)
{
    bits = (bits ^ bits >> 16) * 0x7FEB352DU;
    bits = (bits ^ bits >> 15) * 0x846CA68BU;
    return bits ^ bits >> 16;
}

ELEMENT float dare_value(const Formula *step, float a, float b, float c, uint32_t index)
{
    uint32_t draw = scrambled(scrambled((uint32_t)step->key + index) ^ (uint32_t)(step->key >> 32));
    float kept = a + step->of_b * (b - c);
    return draw < step->dropped ? a : kept;
}

/* b where its magnitude is above `of_a` and up to `of_b`, or with a negative alpha where it is not. */
ELEMENT float band_value(const Formula *step, float a, float b)
{
    float inside = step->alpha < 0 ? a : b, outside = step->alpha < 0 ? b : a;
    return fabsf(b) > step->of_a && fabsf(b) <= step->of_b ? inside : outside;
}

ELEMENT float formula_value(const Formula *step, float a, float b, float c, uint32_t index)
{
    switch (step->kind) {
    case FORMULA_EUCLIDEAN:
        return euclidean_value(step, a, b, c);
    case FORMULA_MULTIPLY:
        return multiply_value(step, a, b, c);
    case FORMULA_SIMILARITY:
        return similarity_value(step, a, b, c);
    case FORMULA_TIES:
        return ties_value(step, a, b, c);
    case FORMULA_TRAIN:
        return train_value(step, a, b, c);
    case FORMULA_PERPENDICULAR:
        return perpendicular_value(step, a, b, c);
    case FORMULA_DARE:
        return dare_value(step, a, b, c, index);
    default:
        return band_value(step, a, b);
    }
}

ELEMENT void formula_element(const Formula *step, size_t i, Tally *tally)
{
    float a = load_rounded(step->in[0], i), b = load_rounded(step->in[1], i),
          c = load_rounded(step->in[2], i);
    float value = formula_value(step, a, b, c, (uint32_t)(step->first + i));
    if (!(step->out.dtype == DTYPE_F64 ? store_double(step->out, i, value)
                                       : store_float(step->out, i, value)))
        tally_one(tally, isnan(value), isfinite(a) && isfinite(b) && isfinite(c));
}
