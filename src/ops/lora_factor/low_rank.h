/* Products of low rank: joining them exactly, and the best approximation of a lower rank. */
#pragma once

#include "compute/algebra.h"
#include "ops/bake/factors.h"
#include "ops/bake/module_delta.h"
#include "ops/settings.h"

/* What --keep keeps of a module's singular values. */
typedef enum {
    KEEP_ALL,
    KEEP_FRO,  /* a share of the Frobenius norm */
    KEEP_SUM,  /* a share of their sum */
    KEEP_RATIO /* those within a ratio of the largest */
} KeepKind;

typedef struct {
    KeepKind kind;
    double value;
} Keep;

typedef struct {
    uint64_t rank, conv_rank; /* 0 sets no limit */
    Keep keep;
} Ranks;

extern const Option rank_options[];

Ranks ranks_from_settings(const Settings *settings);
bool ranks_limit_any(const Ranks *ranks);

/* A sum of products is one product, whose factors are theirs side by side. This is its rank, or UINT64_MAX if
 * a delta depends on the base. */
uint64_t join_rank(const TensorDelta *tensor_delta);

/* Whether every delta is a product as it is stored. */
bool join_is_plain(const TensorDelta *tensor_delta);

/* The deltas as one product, divided by `divisor`, in F32 or F64. */
Pair join_factors(Algebra *algebra, const TensorDelta *tensor_delta, Dtype dtype, double divisor);

/* The factors are F64, and each has the square roots of the singular values. Without a criterion the rank is
 * `most`, if need be with components of zeros. */
typedef struct {
    Pair factors;
    double squares, lost; /* sums of squares: of what was approximated, and of what the factors lack of it */
} LowRankFit;

/* From a QR factorisation and a decomposition as large as the product's rank. The pair is F64. */
LowRankFit low_rank_product(Algebra *algebra, Pair pair, size_t most, Keep keep);

/* By a randomised subspace iteration. The matrix is F32, and `squares` its own. */
LowRankFit low_rank_matrix(Algebra *algebra, Matrix matrix, double squares, size_t most, Keep keep,
                           uint64_t key);

/* Whether that would decompose the whole matrix instead. */
bool low_rank_is_exact(size_t side, size_t most, Keep keep);

/* Of two products in F64: the sum of their elements' products; and that of their differences' squares, given
 * the first one's. */
double low_rank_inner_product(Algebra *algebra, Pair a, Pair b);
double low_rank_distance(Algebra *algebra, Pair a, double squares, Pair b);
