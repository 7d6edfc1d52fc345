/* The AVX2 kernel for masks. As in avx2.c, a run that is not finite, the last few elements and F64 go to the
 * portable code. */
#include "compute/cpu.h"

#ifdef __x86_64__

#include "compute/avx2/avx2.h"

/* Each half of a vector is a group of four. A key that comes round from the group's start is an earlier one.
 */
VECTOR static ALWAYS_INLINE __v8si lowest_two(__v8si keys)
{
    __v8si next = (__v8si)_mm256_shuffle_epi32((__m256i)keys, _MM_SHUFFLE(0, 3, 2, 1));
    __v8si second = (__v8si)_mm256_shuffle_epi32((__m256i)keys, _MM_SHUFFLE(1, 0, 3, 2));
    __v8si third = (__v8si)_mm256_shuffle_epi32((__m256i)keys, _MM_SHUFFLE(2, 1, 0, 3));
    __v8si lower = (next < keys + (__v8si){0, 0, 0, 1, 0, 0, 0, 1}) +
                   (second < keys + (__v8si){0, 0, 1, 1, 0, 0, 1, 1}) +
                   (third < keys + (__v8si){0, 1, 1, 1, 0, 1, 1, 1});
    return lower > -2; /* a comparison that holds is -1 */
}

VECTOR static ALWAYS_INLINE size_t mask_runs(Mask step, size_t first)
{
    for (; first + RUN <= step.count; first += RUN) {
        __m256i peak = _mm256_setzero_si256();
#pragma GCC unroll 4
        for (size_t i = first; i < first + RUN; i += LANES) {
            __v8si keys =
                (__v8si)_mm256_min_epi32(magnitude_bits(load(step.score, i)), _mm256_set1_epi32(NAN_KEY));
            __v8si masked = step.two_of_four ? lowest_two(keys) : keys < (int)step.below;
            __m256 value = _mm256_andnot_ps((__m256)masked, load(step.value, i)) * step.gain;
            peak = track_peak(peak, value);
            store(step.out, i, value);
        }
        if (!stays_finite(peak, step.out.dtype))
            break;
    }
    return first;
}

VECTOR static size_t mask_finite(Mask step, size_t first)
{
    if (step.value.dtype == DTYPE_F16 && step.score.dtype == DTYPE_F16 && step.out.dtype == DTYPE_F16)
        return mask_runs(step,
                         first); /* NOLINT(bugprone-branch-clone): a loop of its own for the usual case */
    return mask_runs(step, first);
}

void avx2_mask(const Mask *step, size_t first, NonFiniteCounts *found)
{
    bool wide =
        step->value.dtype == DTYPE_F64 || step->score.dtype == DTYPE_F64 || step->out.dtype == DTYPE_F64;
    for (Mask rest = *step; first < step->count; first = rest.count) {
        first = wide ? first : mask_finite(*step, first);
        rest.count = wide ? step->count : MIN(first + RUN, step->count);
        portable_kernels.mask(&rest, first, found);
    }
}

#endif
