/* What the files of AVX2 kernels share. */
#pragma once

#include "compute/backend.h"

#include <immintrin.h>

#define VECTOR __attribute__((target("avx2,f16c,fma")))

enum {
    LANES = 8,
    RUN = 32 * LANES
};

VECTOR static ALWAYS_INLINE __m256 load(View view, size_t i)
{
    if (view.dtype == DTYPE_F32)
        return _mm256_loadu_ps((const float *)view.data + i);
    __m128i narrow = _mm_loadu_si128((const void *)((const uint16_t *)view.data + i));
    if (view.dtype == DTYPE_F16)
        return _mm256_cvtph_ps(narrow);
    return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(narrow), 16));
}

/* avx2_reduce.c */
void avx2_compare(const Reduce *step, size_t first, Distances *sums);
void avx2_describe(const Reduce *step, size_t first, Moments *sums);
