/* The AVX2 kernels for formulas and histograms. As in avx2.c, a run that is not finite, the last few elements
 * and F64 go to the portable code. */
#include "compute/cpu.h"

#ifdef __x86_64__

#include "compute/avx2/avx2.h"
#include "compute/formula.h"

VECTOR static ALWAYS_INLINE void load_run(View view, size_t first, float *values)
{
#pragma GCC unroll 4
    for (size_t i = 0; i < RUN; i += LANES)
        _mm256_storeu_ps(values + i, load(view, first + i));
}

VECTOR static ALWAYS_INLINE bool store_run(View view, size_t first, const float *values)
{
    __m256i peak = _mm256_setzero_si256();
#pragma GCC unroll 4
    for (size_t i = 0; i < RUN; i += LANES) {
        __m256 value = _mm256_loadu_ps(values + i);
        peak = track_peak(peak, value);
        store(view, first + i, value);
    }
    return stays_finite(peak, view.dtype);
}

/* NOLINTBEGIN(bugprone-branch-clone): the usual dtype gets a loop of its own */
VECTOR static void load_floats(View view, size_t first, float *values)
{
    if (view.dtype == DTYPE_F16)
        load_run(view, first, values);
    else
        load_run(view, first, values);
}

VECTOR static bool store_floats(View view, size_t first, const float *values)
{
    if (view.dtype == DTYPE_F16)
        return store_run(view, first, values);
    return store_run(view, first, values);
}
/* NOLINTEND(bugprone-branch-clone) */

/* The kind is a constant, so that the compiler vectorises that formula alone. The result replaces a. */
VECTOR static ALWAYS_INLINE void evaluate_as(Formula step, FormulaKind kind, uint32_t index,
                                             float in[MAX_TERMS][RUN])
{
    step.kind = kind;
    float starts[RUN];
#pragma omp simd
    for (int i = 0; i < RUN; i++)
        starts[i] = formula_start(&step, in[0][i], in[1][i], in[2][i]);
#pragma omp simd
    for (int i = 0; i < RUN; i++)
        in[0][i] = formula_value(&step, in[0][i], in[1][i], in[2][i], starts[i], index + (uint32_t)i);
}

#define EVALUATE(kind)                                                                                       \
    case kind:                                                                                               \
        evaluate_as(*step, kind, index, in);                                                                 \
        break;

VECTOR static void evaluate(const Formula *step, uint32_t index, float in[MAX_TERMS][RUN])
{
    switch (step->kind) {
        EVALUATE(FORMULA_EUCLIDEAN)
        EVALUATE(FORMULA_MULTIPLY)
        EVALUATE(FORMULA_SIMILARITY)
        EVALUATE(FORMULA_TIES)
        EVALUATE(FORMULA_TRAIN)
        EVALUATE(FORMULA_PERPENDICULAR)
        EVALUATE(FORMULA_DARE)
        EVALUATE(FORMULA_BAND)
        EVALUATE(FORMULA_STOCHASTIC)
    case FORMULA_COUNT:
        break;
    }
}

void avx2_formula(const Formula *step, size_t first, NonFiniteCounts *found)
{
    bool wide = step->out.dtype == DTYPE_F64;
    for (int k = 0; k < MAX_TERMS; k++)
        wide |= step->in[k].dtype == DTYPE_F64;
    Formula rest = *step;
    for (; !wide && first + RUN <= step->count; first += RUN) {
        _Alignas(32) float in[MAX_TERMS][RUN];
        for (int k = 0; k < MAX_TERMS; k++)
            load_floats(step->in[k], first, in[k]);
        evaluate(step, (uint32_t)(step->first + first), in);
        rest.count = first + RUN;
        if (!store_floats(step->out, first, in[0]))
            portable_kernels.formula(&rest, first, found);
    }
    portable_kernels.formula(step, first, found);
}

/* As change_sum_element(). It is written out, since the compiler would keep the four sums in memory. */
VECTOR static ALWAYS_INLINE __m256 sum_changes_at(const ChangeSum *step, bool halves, size_t i)
{
    const __m256 zero = _mm256_setzero_ps();
    __m256 base = load(halves ? (View){step->base.data, DTYPE_F16} : step->base, i);
    __m256 up = zero, down = zero, up_weight = zero, down_weight = zero;
    for (const ChangeTerm *term = step->term; term < step->term + step->terms; term++) {
        __m256 difference = load(halves ? (View){term->in.data, DTYPE_F16} : term->in, i) - base;
        __m256 small =
            _mm256_cmp_ps((__m256)magnitude_bits(difference), _mm256_set1_ps(term->least), _CMP_LT_OQ);
        __m256 weight = _mm256_set1_ps(term->weight), change = weight * _mm256_andnot_ps(small, difference);
        __m256 positive = _mm256_cmp_ps(change, zero, _CMP_GT_OQ);
        up += _mm256_and_ps(positive, change);
        down += _mm256_andnot_ps(positive, change);
        up_weight += _mm256_and_ps(positive, weight);
        down_weight += _mm256_and_ps(_mm256_cmp_ps(change, zero, _CMP_LT_OQ), weight);
    }
    if (!step->elects)
        return step->of_base * base + (up + down);
    __m256 plus = _mm256_cmp_ps(up + down, zero, _CMP_GE_OQ),
           weight = _mm256_blendv_ps(down_weight, up_weight, plus);
    weight = _mm256_blendv_ps(weight, _mm256_set1_ps(INFINITY), _mm256_cmp_ps(weight, zero, _CMP_EQ_OQ));
    return step->of_base * base + _mm256_blendv_ps(down, up, plus) / weight;
}

/* `halves` says that every input is F16, which gets a loop of its own. */
VECTOR static bool sum_changes_of_run(const ChangeSum *step, bool halves, size_t first)
{
    _Alignas(32) float sums[RUN];
    for (size_t i = 0; halves && i < RUN; i += LANES)
        _mm256_store_ps(sums + i, sum_changes_at(step, true, first + i));
    for (size_t i = 0; !halves && i < RUN; i += LANES)
        _mm256_store_ps(sums + i, sum_changes_at(step, false, first + i));
    return store_floats(step->out, first, sums);
}

void avx2_sum_changes(const ChangeSum *step, size_t first, NonFiniteCounts *found)
{
    bool wide = step->base.dtype == DTYPE_F64 || step->out.dtype == DTYPE_F64;
    bool halves = step->base.dtype == DTYPE_F16;
    for (int k = 0; k < step->terms; k++) {
        wide |= step->term[k].in.dtype == DTYPE_F64;
        halves &= step->term[k].in.dtype == DTYPE_F16;
    }
    for (ChangeSum rest = *step; !wide && (rest.count = first + RUN) <= step->count; first += RUN)
        if (!sum_changes_of_run(step, halves, first))
            portable_kernels.sum_changes(&rest, first, found);
    portable_kernels.sum_changes(step, first, found);
}

enum {
    MASK_BITS = 64
};

/* Few keys are in range, and a mask for many at once spares the mispredicted branches. */
VECTOR static ALWAYS_INLINE size_t count_runs(Histogram step, size_t first, Counts *counts)
{
    __m256i low = _mm256_set1_epi32((int)step.low), last = _mm256_set1_epi32((int)(step.width - 1));
    __m256i below = _mm256_setzero_si256();
    uint32_t seen_bits = 0;
    for (; first + MASK_BITS <= step.count; first += MASK_BITS) {
        uint32_t offsets[MASK_BITS];
        uint64_t mask = 0;
#pragma GCC unroll 8
        for (size_t i = 0; i < MASK_BITS; i += LANES) {
            __m256 value = load(step.in, first + i);
            if (step.minus.data)
                value = _mm256_sub_ps(value, load(step.minus, first + i));
            __m256i key = _mm256_min_epi32(magnitude_bits(value), _mm256_set1_epi32(NAN_KEY));
            __m256i offset = _mm256_sub_epi32(key, low);
            below = _mm256_add_epi32(below, _mm256_srli_epi32(offset, 31));
            __m256i inside = _mm256_cmpeq_epi32(_mm256_min_epu32(offset, last), offset);
            mask |= (uint64_t)_mm256_movemask_ps(_mm256_castsi256_ps(inside)) << i;
            _mm256_storeu_si256((void *)(offsets + i), offset);
        }
        for (; mask; mask &= mask - 1) {
            uint32_t offset = offsets[__builtin_ctzll(mask)];
            seen_bits |= offset;
            counts->bins[offset >> step.shift]++;
        }
    }
    for (int lane = 0; lane < LANES; lane++)
        counts->below += ((__v8su)below)[lane];
    counts->seen_bits |= seen_bits;
    return first;
}

VECTOR void avx2_histogram(const Histogram *step, size_t first, Counts *counts)
{
    Histogram own = *step;
    /* NOLINTBEGIN(bugprone-branch-clone): the usual case gets a loop of its own */
    if (own.stride == 1 && own.in.dtype == DTYPE_F16 && own.minus.data && own.minus.dtype == DTYPE_F16)
        first = count_runs(own, first, counts);
    else if (own.stride == 1 && own.in.dtype != DTYPE_F64 && own.minus.dtype != DTYPE_F64)
        first = count_runs(own, first, counts);
    /* NOLINTEND(bugprone-branch-clone) */
    portable_kernels.histogram(step, first, counts);
}

#endif
