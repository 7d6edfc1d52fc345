/* What the files of AVX2 kernels share. */
#pragma once

#include "compute/element.h"

#include <immintrin.h>

#define VECTOR __attribute__((target("avx2,f16c,fma")))

enum {
    LANES = 8,
    RUN = 32 * LANES
};

/* By way of F16, as in element.h. */
VECTOR static ALWAYS_INLINE __m256 load_fp8(View view, size_t i)
{
    __m128i bytes = _mm_loadl_epi64((const void *)((const uint8_t *)view.data + i));
    __m128i halves = _mm_unpacklo_epi8(_mm_setzero_si128(), bytes);
    if (view.dtype == DTYPE_F8_E5M2)
        return _mm256_cvtph_ps(halves);
    __m128i nan = _mm_cmpeq_epi16(_mm_add_epi16(halves, halves), _mm_set1_epi16((short)0xFE00));
    halves = _mm_andnot_si128(_mm_set1_epi16(0x4000), _mm_srai_epi16(halves, 1));
    return _mm256_mul_ps(_mm256_cvtph_ps(_mm_or_si128(halves, nan)), _mm256_set1_ps(256));
}

VECTOR static ALWAYS_INLINE __m256 load(View view, size_t i)
{
    if (view.dtype == DTYPE_F32)
        return _mm256_loadu_ps((const float *)view.data + i);
    const void *narrow = (const uint16_t *)view.data + i;
    if (view.dtype == DTYPE_F16)
        return _mm256_cvtph_ps(_mm_loadu_si128(narrow));
    if (view.dtype == DTYPE_BF16)
        return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(_mm_loadu_si128(narrow)), 16));
    return load_fp8(view, i);
}

/* As integers, magnitudes keep their order, and infinities and NaNs come above them all. */
VECTOR static ALWAYS_INLINE __m256i magnitude_bits(__m256 value)
{
    return _mm256_and_si256(_mm256_castps_si256(value), _mm256_set1_epi32(0x7FFFFFFF));
}

VECTOR static ALWAYS_INLINE __m128i narrowed(__v8su lanes)
{
    return _mm_packus_epi32(_mm256_castsi256_si128((__m256i)lanes),
                            _mm256_extracti128_si256((__m256i)lanes, 1));
}

VECTOR static ALWAYS_INLINE __v8su rounded_off(__v8su bits, unsigned lost)
{
    return (bits + ((1U << (lost - 1)) - 1) + (bits >> lost & 1)) >> lost;
}

VECTOR static ALWAYS_INLINE void store_fp8(View view, size_t i, __m256 value)
{
    uint32_t lost = 23 - FP8_FRACTION_BITS(view.dtype), rebias = (127 - FP8_BIAS(view.dtype)) << 23;
    uint32_t rounder = rebias + ((lost + 1) << 23);
    __v8su magnitude = (__v8su)magnitude_bits(value);
    __v8su small = (__v8su)((__m256)magnitude + float_of_bits(rounder)) - rounder;
    __v8su is_small = (__v8su)((__v8si)magnitude < (int)(rebias + (1 << 23)));
    __v8su code = (small & is_small) | (rounded_off(magnitude - rebias, lost) & ~is_small);
    __m128i codes = narrowed(code | ((__v8su)value >> 24 & 0x80));
    _mm_storel_epi64((void *)((uint8_t *)view.data + i), _mm_packus_epi16(codes, codes));
}

/* For values that stay finite. */
VECTOR static ALWAYS_INLINE void store(View view, size_t i, __m256 value)
{
    void *narrow = (uint16_t *)view.data + i;
    if (view.dtype == DTYPE_F32)
        _mm256_storeu_ps((float *)view.data + i, value);
    else if (view.dtype == DTYPE_F16)
        _mm_storeu_si128(narrow, _mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
    else if (view.dtype == DTYPE_BF16)
        _mm_storeu_si128(narrow, narrowed(rounded_off((__v8su)value, 16)));
    else
        store_fp8(view, i, value);
}

VECTOR static ALWAYS_INLINE __m256i track_peak(__m256i peak, __m256 value)
{
    return _mm256_max_epi32(peak, magnitude_bits(value));
}

VECTOR static ALWAYS_INLINE bool stays_finite(__m256i peak, Dtype dtype)
{
    return !_mm256_movemask_epi8(_mm256_cmpgt_epi32(peak, _mm256_set1_epi32((int)largest_float_for(dtype))));
}

/* codecs.c */
void avx2_decode(const Decode *step);
void avx2_encode(const Encode *step, NonFiniteCounts *found);

/* avx2_formula.c */
void avx2_formula(const Formula *step, size_t first, NonFiniteCounts *found);
void avx2_sum_changes(const ChangeSum *step, size_t first, NonFiniteCounts *found);
void avx2_histogram(const Histogram *step, size_t first, Counts *counts);

/* avx2_mask.c */
void avx2_mask(const Mask *step, size_t first, NonFiniteCounts *found);

/* avx2_reduce.c */
void avx2_compare(const Reduce *step, size_t first, Distances *sums);
void avx2_describe(const Reduce *step, size_t first, Moments *sums);
