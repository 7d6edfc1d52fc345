/* AVX2, F16C and FMA kernels. They handle runs of finite results; a run with anything else in it, the last
 * few elements, and arithmetic in F64 go to the portable kernels, so those rules exist once. */
#include "compute/cpu.h"

#ifdef __x86_64__

#include "compute/avx2/avx2.h"

#include <cpuid.h>
#include <float.h>
#include <math.h>

VECTOR static ALWAYS_INLINE bool combine_run(const Combine *step, size_t first)
{
    __m256 w0 = _mm256_set1_ps((float)step->weight[0]), w1 = _mm256_set1_ps((float)step->weight[1]);
    __m256 w2 = _mm256_set1_ps((float)step->weight[2]);
    __m256i peak = _mm256_setzero_si256();
#pragma GCC unroll 4
    for (size_t i = first; i < first + RUN; i += LANES) {
        __m256 sum = _mm256_mul_ps(w0, load(step->in[0], i));
        if (step->difference) {
            sum = _mm256_fmadd_ps(w1, _mm256_sub_ps(load(step->in[1], i), load(step->in[2], i)), sum);
        } else if (step->terms > 1) {
            sum = _mm256_fmadd_ps(w1, load(step->in[1], i), sum);
            if (step->terms > 2)
                sum = _mm256_fmadd_ps(w2, load(step->in[2], i), sum);
        }
        peak = track_peak(peak, sum);
        store(step->out, i, sum);
    }
    return stays_finite(peak, step->out.dtype);
}

/* These stop at the first run that is not finite, or when less than a run is left. */
VECTOR static ALWAYS_INLINE size_t combine_runs(Combine step, size_t first)
{
    while (first + RUN <= step.count && combine_run(&step, first))
        first += RUN;
    return first;
}

/* Each call with constants becomes a loop with no test of dtype or form in it. The loops are for a model's
 * 16-bit dtype, `narrow`, beside F32, in which sums so far, earlier steps and changes come. */
VECTOR static ALWAYS_INLINE size_t combine_by_form(Combine step, Dtype narrow, Dtype in, Dtype out,
                                                   size_t first)
{
    step.in[0].dtype = in;
    step.out.dtype = out;
    step.in[2].dtype = narrow;
    if (step.terms == 1) {
        step.difference = false;
        return combine_runs(step, first);
    }
    if (step.terms == 2 && step.in[1].dtype == DTYPE_F32) {
        step.difference = false;
        return combine_runs(step, first);
    }
    step.in[1].dtype = narrow;
    if (step.terms == 2) {
        step.difference = false;
        return combine_runs(step, first);
    }
    step.terms = MAX_TERMS;
    if (step.difference)
        return combine_runs(step, first); /* NOLINT(bugprone-branch-clone): one loop for each form */
    return combine_runs(step, first);
}

VECTOR static ALWAYS_INLINE size_t combine_beside_f32(const Combine *step, Dtype narrow, size_t first)
{
    bool wide_in = step->in[0].dtype == DTYPE_F32;
    if (step->out.dtype == DTYPE_F32)
        return wide_in ? combine_by_form(*step, narrow, DTYPE_F32, DTYPE_F32, first)
                       : combine_by_form(*step, narrow, narrow, DTYPE_F32, first);
    return wide_in ? combine_by_form(*step, narrow, DTYPE_F32, narrow, first)
                   : combine_by_form(*step, narrow, narrow, narrow, first);
}

static bool has_own_loop(const Combine *step, Dtype narrow)
{
    bool fits = step->out.dtype == narrow || step->out.dtype == DTYPE_F32;
    for (int term = 0; term < step->terms; term++)
        fits &= step->in[term].dtype == narrow ||
                (step->in[term].dtype == DTYPE_F32 && (term == 0 || step->terms == 2));
    return fits;
}

VECTOR static size_t combine_finite(const Combine *step, size_t first)
{
    if (has_own_loop(step, DTYPE_F16))
        return combine_beside_f32(step, DTYPE_F16, first);
    return has_own_loop(step, DTYPE_BF16) ? combine_beside_f32(step, DTYPE_BF16, first)
                                          : combine_runs(*step, first);
}

/* The casts into and out of products in F64. */
VECTOR static size_t widen_finite(Combine step, size_t first)
{
    __m256d weight = _mm256_set1_pd(step.weight[0]);
    for (; first + RUN <= step.count; first += RUN) {
        __m256i peak = _mm256_setzero_si256();
        for (size_t i = first; i < first + RUN; i += LANES) {
            __m256 value = load(step.in[0], i);
            peak = track_peak(peak, value);
            _mm256_storeu_pd((double *)step.out.data + i,
                             weight * _mm256_cvtps_pd(_mm256_castps256_ps128(value)));
            _mm256_storeu_pd((double *)step.out.data + i + 4,
                             weight * _mm256_cvtps_pd(_mm256_extractf128_ps(value, 1)));
        }
        if (!stays_finite(peak, DTYPE_F32))
            break;
    }
    return first;
}

VECTOR static size_t narrow_finite(Combine step, size_t first)
{
    __m256d weight = _mm256_set1_pd(step.weight[0]);
    for (const double *in = step.in[0].data; first + RUN <= step.count; first += RUN) {
        __m256i peak = _mm256_setzero_si256();
        for (size_t i = first; i < first + RUN; i += LANES) {
            __m256 value = _mm256_set_m128(_mm256_cvtpd_ps(weight * _mm256_loadu_pd(in + i + 4)),
                                           _mm256_cvtpd_ps(weight * _mm256_loadu_pd(in + i)));
            peak = track_peak(peak, value);
            _mm256_storeu_ps((float *)step.out.data + i, value);
        }
        if (!stays_finite(peak, DTYPE_F32))
            break;
    }
    return first;
}

static void combine(const Combine *step, size_t first, NonFiniteCounts *found)
{
    bool wide = combine_is_wide(step), cast = wide && step->terms == 1;
    if (cast && step->in[0].dtype != DTYPE_F64 && fabs(step->weight[0]) <= FLT_MAX)
        first = widen_finite(*step, first);
    else if (cast && step->out.dtype == DTYPE_F32)
        first = narrow_finite(*step, first);
    for (Combine rest = *step; first < step->count; first = rest.count) {
        first = wide ? first : combine_finite(step, first);
        rest.count = wide ? step->count : MIN(first + RUN, step->count);
        portable_kernels.combine(&rest, first, found);
    }
}

VECTOR static ALWAYS_INLINE size_t clip_runs(Clip step, size_t first)
{
    for (; first + RUN <= step.count; first += RUN) {
        __m256i peak = _mm256_setzero_si256();
#pragma GCC unroll 4
        for (size_t i = first; i < first + RUN; i += LANES) {
            __m256 value = load(step.value, i), a = load(step.bound[0], i), b = load(step.bound[1], i);
            /* min and max return their second operand on a tie or a NaN, and the mask makes both bounds NaN
             * if one is. */
            __m256 unordered = _mm256_cmp_ps(a, b, _CMP_UNORD_Q);
            value = _mm256_max_ps(_mm256_or_ps(_mm256_min_ps(a, b), unordered), value);
            value = _mm256_min_ps(_mm256_or_ps(_mm256_max_ps(a, b), unordered), value);
            peak = track_peak(peak, value);
            store(step.out, i, value);
        }
        if (!stays_finite(peak, step.out.dtype))
            break;
    }
    return first;
}

VECTOR static size_t clip_finite(Clip step, size_t first)
{
    if (step.value.dtype == DTYPE_F32 && step.bound[0].dtype == DTYPE_F16 &&
        step.bound[1].dtype == DTYPE_F16 && step.out.dtype == DTYPE_F16)
        return clip_runs(step,
                         first); /* NOLINT(bugprone-branch-clone): a loop of its own for the usual case */
    return clip_runs(step, first);
}

static void clip(const Clip *step, size_t first, NonFiniteCounts *found)
{
    bool wide = step->value.dtype == DTYPE_F64 || step->bound[0].dtype == DTYPE_F64 ||
                step->bound[1].dtype == DTYPE_F64 || step->out.dtype == DTYPE_F64;
    for (Clip rest = *step; first < step->count; first = rest.count) {
        first = wide ? first : clip_finite(*step, first);
        rest.count = wide ? step->count : MIN(first + RUN, step->count);
        portable_kernels.clip(&rest, first, found);
    }
}

/* Compares bits without converting: a value is finite unless its exponent is all ones. The exponent lies in
 * the element's top 16 bits, so 16-bit lanes serve every wider dtype. */
VECTOR static bool all_finite(const char *data, size_t bytes, Dtype dtype)
{
    __m256i exponent = dtype == DTYPE_F16    ? _mm256_set1_epi16(0x7C00)
                       : dtype == DTYPE_BF16 ? _mm256_set1_epi16(0x7F80)
                       : dtype == DTYPE_F32  ? _mm256_set1_epi32(0x7F800000)
                                             : _mm256_set1_epi64x(0x7FF0000000000000);
    __m256i peak = _mm256_setzero_si256();
    for (size_t i = 0; i < bytes; i += sizeof peak)
        peak =
            _mm256_max_epi16(peak, _mm256_and_si256(_mm256_loadu_si256((const void *)(data + i)), exponent));
    return _mm256_testz_si256(_mm256_cmpeq_epi16(peak, exponent), exponent);
}

/* E4M3 has a NaN where all bits but the sign are ones. */
VECTOR static bool all_finite_fp8(const char *data, size_t bytes, Dtype dtype)
{
    __m256i exponent = _mm256_set1_epi8(dtype == DTYPE_F8_E4M3 ? 0x7F : 0x7C), peak = _mm256_setzero_si256();
    for (size_t i = 0; i < bytes; i += sizeof peak)
        peak =
            _mm256_max_epi8(peak, _mm256_and_si256(_mm256_loadu_si256((const void *)(data + i)), exponent));
    return !_mm256_movemask_epi8(_mm256_cmpeq_epi8(peak, exponent));
}

static void count_non_finite(View view, size_t first, size_t count, NonFiniteCounts *found)
{
    size_t size = dtype_size(view.dtype), vectored = (count - first) / RUN * RUN;
    if ((size == 1 ? all_finite_fp8 : all_finite)((const char *)view.data + first * size, vectored * size,
                                                  view.dtype))
        first += vectored;
    portable_kernels.count_non_finite(view, first, count, found);
}

const CpuKernels *avx2_kernels(void)
{
    static const CpuKernels kernels = {combine,          clip,         count_non_finite, avx2_compare,
                                       avx2_describe,    avx2_formula, avx2_histogram,   avx2_mask,
                                       avx2_sum_changes, avx2_decode,  avx2_encode};
    /* Asked once, since under a hypervisor it takes many microseconds. */
    static _Atomic unsigned features;
    unsigned eax, ebx, ecx, edx;
    if (!features && __get_cpuid(1, &eax, &ebx, &ecx, &edx))
        features = ecx;
    return features & bit_F16C && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") ? &kernels
                                                                                                  : NULL;
}

#else

const CpuKernels *avx2_kernels(void)
{
    return NULL;
}

#endif
