/* The AVX2 kernels for formulas and histograms. As in avx2.c, a run that is not finite, the last few elements
 * and F64 go to the portable code. */
#include "compute/cpu.h"

#ifdef __x86_64__

#include "compute/avx2.h"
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
    case FORMULA_COUNT:
        break;
    }
}

void avx2_formula(const Formula *step, size_t first, Tally *tally)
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
            portable_kernels.formula(&rest, first, tally);
    }
    portable_kernels.formula(step, first, tally);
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
