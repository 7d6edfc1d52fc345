/* The AVX2 sums. As in avx2.c, a run that is not finite, the last few elements and F64 go to the portable
 * code. */
#include "compute/cpu.h"

#ifdef __x86_64__

#include "compute/avx2/avx2.h"
#include "compute/reduce.h"

VECTOR static ALWAYS_INLINE double sum_of(__m256d lanes)
{
    return (lanes[0] + lanes[1]) + (lanes[2] + lanes[3]);
}

VECTOR static ALWAYS_INLINE __m256d half_of(__m256 value, int half)
{
    return _mm256_cvtps_pd(half ? _mm256_extractf128_ps(value, 1) : _mm256_castps256_ps128(value));
}

/* `inputs` is a constant, so that the sums stay in registers. */
VECTOR static ALWAYS_INLINE bool compare_run(const Reduce *step, int inputs, size_t first, size_t end,
                                             Distances *sums)
{
    __m256d squares[MAX_COMPARED] = {{0}}, between[MAX_PAIRS] = {{0}};
    for (size_t i = first; i < end; i += LANES) {
        __m256d low[MAX_COMPARED], high[MAX_COMPARED];
#pragma GCC unroll 4
        for (int k = 0; k < inputs; k++) {
            __m256 value = load(step->in[k], i);
            low[k] = half_of(value, 0);
            high[k] = half_of(value, 1);
            squares[k] += _mm256_fmadd_pd(low[k], low[k], high[k] * high[k]);
#pragma GCC unroll 4
            for (int j = 0; j < k; j++)
                between[PAIR(j, k)] += _mm256_fmadd_pd(low[k] - low[j], low[k] - low[j],
                                                       (high[k] - high[j]) * (high[k] - high[j]));
        }
    }
    Distances run = {0};
    double all = 0;
#pragma GCC unroll 4
    for (int k = 0; k < inputs; k++)
        all += run.squares[k] = sum_of(squares[k]);
#pragma GCC unroll 6
    for (int pair = 0; pair < PAIR(0, inputs); pair++)
        run.between[pair] = sum_of(between[pair]);
    if (isfinite(all))
        distances_add(sums, &run);
    return isfinite(all);
}

VECTOR static bool compare_finite(Reduce step, size_t first, size_t end, Distances *sums)
{
    if (step.inputs == 2 && step.in[0].dtype == DTYPE_F16 && step.in[1].dtype == DTYPE_F16)
        return compare_run(&step, 2, first, end,
                           sums); /* NOLINT(bugprone-branch-clone): the usual case's own loop */
    if (step.inputs == 3 && step.in[0].dtype == DTYPE_F16 && step.in[1].dtype == DTYPE_F16 &&
        step.in[2].dtype == DTYPE_F16)
        return compare_run(&step, 3, first, end, sums);
    if (step.inputs == 2)
        return compare_run(&step, 2, first, end, sums);
    return step.inputs == 3 ? compare_run(&step, 3, first, end, sums)
                            : compare_run(&step, MAX_COMPARED, first, end, sums);
}

VECTOR static bool describe_finite(Reduce step, size_t first, size_t end, Moments *sums)
{
    __m256 least = load(step.in[0], first), most = least;
    __m256d pivot = _mm256_set1_pd(least[0]), sum = {0}, squares = {0};
    __m256i zeros = {0};
    for (size_t i = first; i < end; i += LANES) {
        __m256 value = load(step.in[0], i);
        __m256d low = half_of(value, 0) - pivot, high = half_of(value, 1) - pivot;
        sum += low + high;
        squares += _mm256_fmadd_pd(low, low, high * high);
        least = _mm256_min_ps(least, value);
        most = _mm256_max_ps(most, value);
        zeros = _mm256_sub_epi32(zeros,
                                 _mm256_castps_si256(_mm256_cmp_ps(value, _mm256_setzero_ps(), _CMP_EQ_OQ)));
    }
    Moments run = {.count = end - first,
                   .pivot = pivot[0],
                   .sum = sum_of(sum),
                   .squares = sum_of(squares),
                   .least = least[0],
                   .most = most[0]};
    for (int lane = 0; lane < LANES; lane++) {
        run.least = MIN(run.least, least[lane]);
        run.most = MAX(run.most, most[lane]);
        run.zeros += (uint64_t)((__v8si)zeros)[lane];
    }
    if (isfinite(run.squares))
        moments_add(sums, &run);
    return isfinite(run.squares);
}

/* The end of the next run that vectors can take, which is `first` if there is none. */
static size_t run_end(const Reduce *step, size_t first)
{
    for (int k = 0; k < step->inputs; k++)
        if (step->in[k].dtype == DTYPE_F64)
            return first;
    return first + MIN((step->count - first) / LANES * LANES, (size_t)16 * RUN);
}

void avx2_compare(const Reduce *step, size_t first, Distances *sums)
{
    for (Reduce rest = *step; (rest.count = run_end(step, first)) > first; first = rest.count)
        if (!compare_finite(*step, first, rest.count, sums))
            portable_kernels.compare(&rest, first, sums);
    portable_kernels.compare(step, first, sums);
}

void avx2_describe(const Reduce *step, size_t first, Moments *sums)
{
    for (Reduce rest = *step; (rest.count = run_end(step, first)) > first; first = rest.count)
        if (!describe_finite(*step, first, rest.count, sums))
            portable_kernels.describe(&rest, first, sums);
    portable_kernels.describe(step, first, sums);
}

#endif
