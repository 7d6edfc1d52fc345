/* What both kinds of encoder share: taking values in, and choosing the level that stands for each. */
#pragma once

#include "compute/codec/simd.h"

/* No code stands for NaN or Inf, so those become 0. */
CODEC float replace_unstorable(float *x, size_t count, float limit, NonFiniteCounts *found)
{
    float peak = 0;
    for (size_t i = 0; i < count; i++) {
        if (!(fabsf(x[i]) <= limit)) {
            non_finite_count(found, isnan(x[i]), isfinite(x[i]));
            x[i] = isfinite(x[i]) ? copysignf(limit, x[i]) : 0;
        }
        peak = MAX(peak, fabsf(x[i]));
    }
    return peak;
}

SIMD uint32_t copy_values(View in, Dtype dtype, size_t first, size_t count, float *x)
{
    Words peak = bits_of(all_of(0));
    in.dtype = dtype;
    UNROLLED
    for (size_t i = 0; i < count; i += WIDTH) {
        Floats values = values_at(in, first + i);
        peak = greater_words(peak, bits_of(magnitudes(values)));
        put_floats(x + i, values);
    }
    return greatest_word(peak);
}

/* Copies values as floats within the limit, and returns their largest magnitude. With vectors, each usual
 * dtype gets a loop of its own. */
SIMD float take_values(View in, size_t first, size_t count, float limit, float *x, NonFiniteCounts *found)
{
    uint32_t peak = WIDTH == 1               ? copy_values(in, in.dtype, first, count, x)
                    : in.dtype == DTYPE_F16  ? copy_values(in, DTYPE_F16, first, count, x)
                    : in.dtype == DTYPE_BF16 ? copy_values(in, DTYPE_BF16, first, count, x)
                    : in.dtype == DTYPE_F32  ? copy_values(in, DTYPE_F32, first, count, x)
                                             : copy_values(in, in.dtype, first, count, x);
    return peak <= bits_of_float(limit) ? float_of_bits(peak) : replace_unstorable(x, count, limit, found);
}

/* As scrambled() in formula.h. */
SIMD Words hashed(Words bits)
{
    bits = (bits ^ bits >> 16) * 0x7FEB352DU;
    bits = (bits ^ bits >> 15) * 0x846CA68BU;
    return bits ^ bits >> 16;
}

/* The share of a step, within a half either way, that is added to a value before it is rounded to nearest. */
SIMD Floats dither(const Encode *step, size_t i)
{
    if (!step->stochastic)
        return all_of(0);
    Words bits = hashed(counting_from((uint32_t)(step->key + step->first + i)));
    return (floats_of_words(hashed(bits ^ (uint32_t)(step->key >> 32)) >> 16) - 32767.5F) * 0x1p-16F;
}

/* The place among the codec's sorted levels. */
SIMD Words level_index(const Codec *codec, Floats x, Floats shift)
{
    Words below = bits_of(all_of(0));
    UNROLLED
    for (uint32_t bit = 8; bit; bit /= 2)
        below = either_word(x >= looked_up(codec->levels, below + bit), below + bit, below);
    Words above = below + 1 - ((below + 1) >> 4);
    Floats low = looked_up(codec->levels, below), high = looked_up(codec->levels, above);
    return either_word(x > low + (high - low) * (0.5F - shift), above, below);
}

/* Where codes are signed bytes. `count` is a multiple of WIDTH. */
SIMD void put_int8(const Encode *step, size_t first, size_t count, const float *x, float inverse,
                   uint8_t *out)
{
    size_t i = 0, fours = step->stochastic ? 0 : count - count % (4 * WIDTH);
    for (; i < fours; i += 4 * WIDTH)
        put_four_bytes(out + i, floats_at(x + i) * inverse, floats_at(x + i + WIDTH) * inverse,
                       floats_at(x + i + 2 * WIDTH) * inverse, floats_at(x + i + 3 * WIDTH) * inverse);
    for (; i < count; i += WIDTH)
        put_bytes(out + i, clamped(floats_at(x + i) * inverse + dither(step, first + i), -127, 127));
}
