/* The codecs are written once, on `Floats`. That is one float in portable C and in CUDA, and eight in the
 * file that defines SIMD_AVX2. Each of the eight goes through the same roundings in the same order, and
 * nothing is summed across them, so all three write the same bytes. */
#pragma once

#include "compute/element.h"

#ifdef SIMD_AVX2
#include "compute/avx2/avx2.h"
#define SIMD VECTOR static ALWAYS_INLINE
#define CODEC VECTOR static inline
#define WIDTH ((size_t)8)
#define OF_WIDTH __attribute__((vector_size(32)))
#else
#define SIMD ELEMENT
#ifdef __CUDACC__
#define CODEC ELEMENT
#else
#define CODEC static inline
#endif
#define WIDTH ((size_t)1)
#define OF_WIDTH
#endif

#ifdef __CUDACC__
#define UNROLLED
#else
#define UNROLLED _Pragma("GCC unroll 4")
#endif

typedef float Floats OF_WIDTH;
typedef uint32_t Words OF_WIDTH;
typedef int32_t Truths OF_WIDTH; /* of a comparison */

/* clang-format off */
#ifdef SIMD_AVX2

SIMD Floats all_of(float value) { return _mm256_set1_ps(value); }
SIMD float first_of(Floats x) { return x[0]; }
SIMD Words bits_of(Floats x) { return (Words)x; }
SIMD Floats floats_of_bits(Words bits) { return (Floats)bits; }
SIMD Floats floats_of_words(Words words) { return _mm256_cvtepi32_ps((__m256i)words); }
SIMD Words counting_from(uint32_t first) { return first + (Words){0, 1, 2, 3, 4, 5, 6, 7}; }
SIMD Floats lesser(Floats a, Floats b) { return _mm256_min_ps(a, b); }
SIMD Floats greater(Floats a, Floats b) { return _mm256_max_ps(a, b); }
SIMD Words greater_words(Words a, Words b) { return (Words)_mm256_max_epu32((__m256i)a, (__m256i)b); }
SIMD Floats either(Truths first, Floats a, Floats b) { return _mm256_blendv_ps(b, a, (Floats)first); }
SIMD Floats rounded_to_half(Floats x) { return _mm256_cvtph_ps(_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT)); }
SIMD Floats floats_at(const float *x) { return _mm256_loadu_ps(x); }
SIMD void put_floats(float *x, Floats values) { _mm256_storeu_ps(x, values); }
SIMD Floats values_at(View view, size_t i) { return load(view, i); }
SIMD void put_values(View view, size_t i, Floats values) { store(view, i, values); }
SIMD Words bytes_at(const uint8_t *x) { return (Words)_mm256_cvtepi8_epi32(_mm_loadl_epi64((const void *)x)); }
/* clang-format on */

SIMD uint32_t greatest_word(Words words)
{
    words = greater_words(words, (Words)_mm256_permute4x64_epi64((__m256i)words, 0x4E));
    words = greater_words(words, (Words)_mm256_shuffle_epi32((__m256i)words, 0x4E));
    return greater_words(words, (Words)_mm256_shuffle_epi32((__m256i)words, 0xB1))[0];
}

SIMD Floats floats_apart(const float *x, size_t n)
{
    return (Floats){x[0], x[n], x[2 * n], x[3 * n], x[4 * n], x[5 * n], x[6 * n], x[7 * n]};
}

SIMD void put_bytes(uint8_t *out, Floats x)
{
    __m256i words = _mm256_cvtps_epi32(x);
    __m128i shorts = _mm_packs_epi32(_mm256_castsi256_si128(words), _mm256_extracti128_si256(words, 1));
    _mm_storel_epi64((void *)out, _mm_packs_epi16(shorts, shorts));
}

SIMD void put_four_bytes(uint8_t *out, Floats a, Floats b, Floats c, Floats d)
{
    __m256i bytes = _mm256_packs_epi16(_mm256_packs_epi32(_mm256_cvtps_epi32(a), _mm256_cvtps_epi32(b)),
                                       _mm256_packs_epi32(_mm256_cvtps_epi32(c), _mm256_cvtps_epi32(d)));
    _mm256_storeu_si256((void *)out,
                        _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
}

SIMD Words nibbles_at(const uint8_t *codes, size_t i, bool high_first)
{
    uint32_t eight;
    memcpy(&eight, codes + i / 2, sizeof eight);
    return eight >> 4 * (counting_from(0) ^ (uint32_t)high_first) & 15;
}

SIMD Floats looked_up(const float table[16], Words index)
{
    return either((Truths)(index << 28), _mm256_permutevar8x32_ps(floats_at(table + 8), (__m256i)index),
                  _mm256_permutevar8x32_ps(floats_at(table), (__m256i)index));
}

#else

/* clang-format off */
SIMD Floats all_of(float value) { return value; }
SIMD float first_of(Floats x) { return x; }
SIMD Words bits_of(Floats x) { return bits_of_float(x); }
SIMD Floats floats_of_bits(Words bits) { return float_of_bits(bits); }
SIMD Floats floats_of_words(Words words) { return (float)(int32_t)words; }
SIMD Words counting_from(uint32_t first) { return first; }
SIMD Floats lesser(Floats a, Floats b) { return a < b ? a : b; }
SIMD Floats greater(Floats a, Floats b) { return a > b ? a : b; }
SIMD Words greater_words(Words a, Words b) { return a > b ? a : b; }
SIMD Floats either(Truths first, Floats a, Floats b) { return first ? a : b; }
SIMD Floats rounded_to_half(Floats x) { return float_of_half(half_of_float(x)); }
SIMD Floats floats_at(const float *x) { return *x; }
SIMD void put_floats(float *x, Floats values) { *x = values; }
SIMD Floats values_at(View view, size_t i) { return load_rounded(view, i); }
SIMD void put_values(View view, size_t i, Floats values) { store_float(view, i, values); }
SIMD Words bytes_at(const uint8_t *x) { return (uint32_t)(int8_t)*x; } /* signed */
SIMD uint32_t greatest_word(Words words) { return words; }
SIMD Floats floats_apart(const float *x, size_t n) { return x[0 * n]; }
SIMD Floats looked_up(const float table[16], Words index) { return table[index]; }
/* clang-format on */

/* Rounds to the nearest signed byte, for values within 2^22. */
SIMD void put_bytes(uint8_t *out, Floats x)
{
    *out = (uint8_t)bits_of_float(lesser(greater(x, -128), 127) + 0x1.8p23F);
}

SIMD void put_four_bytes(uint8_t *out, Floats a, Floats b, Floats c, Floats d)
{
    put_bytes(out, a);
    put_bytes(out + 1, b);
    put_bytes(out + 2, c);
    put_bytes(out + 3, d);
}

SIMD Words nibbles_at(const uint8_t *codes, size_t i, bool high_first)
{
    return (uint32_t)codes[i / 2] >> 4 * (i % 2 ^ high_first) & 15;
}

#endif

SIMD Words either_word(Truths first, Words a, Words b)
{
    return bits_of(either(first, floats_of_bits(a), floats_of_bits(b)));
}

SIMD Floats magnitudes(Floats x)
{
    return floats_of_bits(bits_of(x) & 0x7FFFFFFF);
}

SIMD Floats clamped(Floats x, float least, float most)
{
    return lesser(greater(x, all_of(least)), all_of(most));
}

/* To the nearest whole number, for values within 2^22. */
SIMD Floats nearest_whole(Floats x)
{
    return x + 0x1.8p23F - 0x1.8p23F;
}

/* 0 where the divisor is so small that the quotient could overflow. */
SIMD Floats quotient(Floats dividend, Floats divisor)
{
    return either(magnitudes(divisor) > 0x1p-110F, dividend / divisor, all_of(0));
}

SIMD Floats with_one_nan(Floats x)
{
    return either(magnitudes(x) <= INFINITY, x, all_of(float_of_bits(0x7FC00000)));
}
