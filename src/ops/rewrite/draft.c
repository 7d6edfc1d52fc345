#include "ops/rewrite/draft.h"

#include "base/random.h"
#include "compute/element.h"
#include "ops/lora/walk.h"
#include "ops/rewrite/join.h"
#include "ops/rewrite/refit.h"

/* Of the squares. Below it, what the singular values leave over drowns in F32's rounding and the factors'
 * own. */
#define SMALL_LOSS 0.01

enum {
    HIGHEST_JOINED_FIT = 1024, /* above this rank, forming Δ and sketching it is quicker */
    DIFFERENCE_ELEMENTS = 1 << 15,
    USUAL_SKETCH_STEPS = 16, /* counting the spare directions too */
    FIT_PRODUCTS = 3,        /* of the old factors with the new, to form and to measure them */
    WAITS_PER_FIT = 20
};

bool draft_has_kernel(const Draft *draft)
{
    return draft->shape.rank > 2 && draft->shape.shape[1] != draft->weight.columns;
}

static uint64_t side_of(const Draft *draft)
{
    return LESSER(draft->weight.rows, draft->weight.columns);
}

static bool is_dense(const Draft *draft)
{
    if (draft->tuned.read)
        return true;
    if (draft->form == FORM_JOINED && join_is_plain(&draft->weight))
        return false;
    return join_rank(&draft->weight) >
           (draft->form == FORM_JOINED ? side_of(draft) : LESSER(side_of(draft), HIGHEST_JOINED_FIT));
}

Dtype draft_alpha_dtype(const Draft *draft, double alpha)
{
    View stored = {&(double){0}, draft->dtype};
    return !DTYPE_IS_FP8(draft->dtype) && store_double(stored, 0, alpha) && load_double(stored, 0) == alpha
               ? draft->dtype
               : DTYPE_F32;
}

/* With its own alpha, one product keeps its very bits. */
static double choose_alpha(const Draft *draft)
{
    const Patch *patch = draft->weight.first;
    if (draft->form != FORM_JOINED || !join_is_plain(&draft->weight) || patch->next || patch->factor != 1)
        return (double)draft->rank;
    float alpha = (float)(patch_weight(patch) * (double)draft->rank);
    return isnormal(alpha) && alpha > 0 ? alpha : (double)draft->rank;
}

/* What loaders multiply the product by. */
static double scale_of(const Draft *draft)
{
    return draft->has_alpha ? draft->alpha / (double)draft->rank : 1;
}

void draft_plan(Draft *draft, const Ranks *ranks, uint64_t *spool_size)
{
    const Layer *weight = &draft->weight;

    if (draft->form == FORM_VERBATIM)
        return;
    if (draft->shape.rank < 2) {
        draft->form = FORM_VECTOR;
    } else {
        uint64_t limit = draft_has_kernel(draft) ? ranks->conv_rank : ranks->rank,
                 joined = draft->tuned.read ? UINT64_MAX : join_rank(weight);
        uint64_t exact = join_is_plain(weight) ? joined : LESSER(joined, side_of(draft));
        draft->keep = ranks->keep;
        draft->form = draft->tuned.read || ranks->keep.kind != KEEP_ALL || (limit && limit < exact)
                          ? FORM_FITTED
                          : FORM_JOINED;
        draft->rank =
            draft->form == FORM_JOINED ? exact : LESSER(LESSER(exact, side_of(draft)), limit ? limit : exact);
        draft->alpha = choose_alpha(draft);
    }
    const uint64_t counts[] = {weight->rows * GREATER(draft->rank, 1), draft->rank * weight->columns,
                               draft->bias.rows};
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        draft->places[i] = *spool_size;
        *spool_size += counts[i] * dtype_size(draft->dtype);
    }
}

size_t draft_memory(const Draft *draft)
{
    const Layer *weight = &draft->weight;
    if (draft->form < FORM_JOINED)
        return 0;
    if (!is_dense(draft))
        return 3 * sizeof(double) * (weight->rows + weight->columns) * join_rank(weight);
    bool sketched = draft->form == FORM_FITTED && !refit_is_exact(side_of(draft), draft->rank, draft->keep);
    return sizeof(float) * weight->rows * weight->columns * (sketched ? 1 : 8);
}

void draft_estimate(const Draft *draft, Work *work)
{
    if (draft->form < FORM_JOINED)
        return;
    double values = (double)draft->weight.rows * (double)draft->weight.columns, rank = (double)draft->rank;
    double edges = (double)(draft->weight.rows + draft->weight.columns), side = (double)side_of(draft);
    double joined = draft->tuned.read ? 0 : (double)join_rank(&draft->weight);
    work->values += edges * (joined + rank);
    work->transferred += edges * (joined + rank) * (double)dtype_size(draft->dtype);
    work->waits += WAITS_PER_FIT;
    if (is_dense(draft)) {
        work->values += values;
        work_add_products(work, values * LESSER(joined, side), DTYPE_F32);
    }
    if (draft->tuned.read) {
        work->transferred +=
            values * (double)(dtype_size(draft->tuned.dtype) + dtype_size(draft->base.dtype));
        work->waits += 3 * values / DIFFERENCE_ELEMENTS;
    }
    if (draft->form != FORM_FITTED)
        return;
    if (is_dense(draft) && !refit_is_exact(side_of(draft), draft->rank, draft->keep)) {
        work_add_products(work, USUAL_SKETCH_STEPS * values * rank, DTYPE_F32);
        work_add_products(work, USUAL_SKETCH_STEPS * edges * rank * rank, DTYPE_F64);
        work->waits += 3 * USUAL_SKETCH_STEPS;
    } else {
        double inner = is_dense(draft) ? side : joined;
        work_add_products(work, edges * inner * (inner / 2 + FIT_PRODUCTS * rank), DTYPE_F64);
    }
}

static void copy_change(void *context, Algebra *algebra, const Tile *tile, Matrix change)
{
    matrix_scale_into(algebra, matrix_rows(*(const Matrix *)context, tile->first, change.rows), 1, change);
}

static Matrix form_whole(Algebra *algebra, const Draft *draft, const Layer *layer, Dtype dtype)
{
    Matrix whole = matrix_new(algebra, dtype, layer->rows, layer->columns);
    layer_walk_changes(algebra, layer, layer_is_relative(layer) ? &draft->base : &(Source){0}, dtype,
                       copy_change, &whole);
    return whole;
}

/* In pieces that stay in the cache until their squares are summed. */
static Matrix form_difference(Algebra *algebra, const Draft *draft, double *squares)
{
    size_t total = draft->weight.rows * draft->weight.columns;
    Matrix whole = matrix_new(algebra, DTYPE_F32, total, 1), pieces[2];
    const Source *sources[] = {&draft->tuned, &draft->base};
    for (int i = 0; i < 2; i++)
        pieces[i] = matrix_new(algebra, sources[i]->dtype, LESSER(total, DIFFERENCE_ELEMENTS), 1);
    Distances sums = {0};
    for (size_t first = 0; first < total && !algebra->failed; first += DIFFERENCE_ELEMENTS) {
        size_t count = LESSER(total - first, DIFFERENCE_ELEMENTS);
        for (int i = 0; i < 2; i++)
            matrix_read_stored(algebra, matrix_rows(pieces[i], 0, count), sources[i], first);
        if (algebra->failed)
            break;
        Reduce pair = {count, 2, {matrix_view(pieces[0]), matrix_view(pieces[1])}};
        algebra->backend->combine(algebra->lane,
                                  &(Combine){count, 2, .in = {pair.in[0], pair.in[1]},
                                             .out = matrix_view(matrix_rows(whole, first, count)),
                                             .weight = {1, -1}});
        algebra->failed = !algebra->backend->compare(algebra->lane, &pair, &sums, &algebra->error);
    }
    *squares = sums.skipped ? NAN : sums.between[0];
    return matrix_reshaped(whole, draft->weight.rows, draft->weight.columns);
}

/* Returns the matrix as it is written. */
static Matrix spool_matrix(Algebra *algebra, const Draft *draft, const Output *spool, int place,
                           Matrix matrix)
{
    Matrix rounded = matrix_as(algebra, draft->dtype,
                               draft->dtype == DTYPE_F64 ? matrix : matrix_as(algebra, DTYPE_F32, matrix));
    if (isnan(matrix_squares(algebra, rounded)))
        algebra_fail(algebra, isnan(matrix_squares(algebra, matrix))
                                  ? "it holds NaN or Inf"
                                  : "it overflows its dtype; --dtype bf16 or f32 would hold it");
    const void *bytes = matrix_fetch(algebra, rounded);
    algebra->failed =
        !bytes || !output_write(spool, draft->places[place], bytes,
                                matrix.rows * matrix.columns * dtype_size(draft->dtype), &algebra->error);
    return rounded;
}

static Matrix scaled(Algebra *algebra, Dtype dtype, double weight, Matrix matrix)
{
    Matrix copy = matrix_new(algebra, dtype, matrix.rows, matrix.columns);
    matrix_scale_into(algebra, copy, weight, matrix);
    return copy;
}

/* Takes the factors of Δ, and returns those of what is written, in a dtype. */
static Pair spool_pair(Algebra *algebra, Draft *draft, const Output *spool, Pair pair, Dtype as)
{
    draft->rank = pair.right.rows;
    double root = sqrt(scale_of(draft));
    Matrix factors[] = {pair.left, pair.right};
    for (int i = 0; i < 2; i++) {
        Matrix stored = root == 1 ? factors[i] : scaled(algebra, factors[i].dtype, 1 / root, factors[i]);
        factors[i] = scaled(algebra, as, root, spool_matrix(algebra, draft, spool, i, stored));
    }
    return (Pair){factors[0], factors[1]};
}

static void join(Algebra *algebra, Draft *draft, const Output *spool, Dtype dtype)
{
    if (is_dense(draft)) {
        spool_pair(algebra, draft, spool,
                   factors_of_matrix(algebra, form_whole(algebra, draft, &draft->weight, dtype)), dtype);
        return;
    }
    Pair pair = join_factors(algebra, &draft->weight, dtype, scale_of(draft));
    spool_matrix(algebra, draft, spool, 0, pair.left);
    spool_matrix(algebra, draft, spool, 1, pair.right);
}

static void fit_joined(Algebra *algebra, Draft *draft, const Output *spool)
{
    Pair joined = join_factors(algebra, &draft->weight, DTYPE_F64, 1);
    Fit fit = refit_product(algebra, joined, draft->rank, draft->keep);
    if (algebra->failed)
        return;
    draft->squares = fit.squares;
    draft->lost = refit_distance(algebra, joined, fit.squares,
                                 spool_pair(algebra, draft, spool, fit.factors, DTYPE_F64));
}

static void fit_dense(Algebra *algebra, Draft *draft, const Output *spool, uint64_t seed)
{
    Matrix change = draft->tuned.read ? form_difference(algebra, draft, &draft->squares)
                                      : form_whole(algebra, draft, &draft->weight, DTYPE_F32);
    draft->squares = draft->tuned.read ? draft->squares : matrix_squares(algebra, change);
    if (!isfinite(draft->squares))
        algebra_fail(algebra, "it holds NaN or Inf");
    if (algebra->failed || (draft->tuned.read && draft->squares == 0)) {
        draft->rank = algebra->failed ? draft->rank : 0;
        return;
    }
    Fit fit = refit_matrix(algebra, change, draft->squares, draft->rank, draft->keep,
                           random_key(seed, draft->name));
    if (algebra->failed)
        return;
    Pair written = spool_pair(algebra, draft, spool, fit.factors, DTYPE_F32);
    draft->lost = fit.lost;
    if (fit.lost >= SMALL_LOSS * draft->squares && !DTYPE_IS_FP8(draft->dtype))
        return;
    matrix_multiply_into(algebra, change, scaled(algebra, DTYPE_F32, -1, written.left), written.right, true);
    draft->lost = matrix_squares(algebra, change);
}

void draft_compute(Draft *draft, Algebra *algebra, const Output *spool, uint64_t seed)
{
    Dtype dtype = draft->dtype == DTYPE_F64 ? DTYPE_F64 : DTYPE_F32;
    if (draft->form == FORM_VERBATIM)
        return;
    if (draft->bias.first)
        spool_matrix(algebra, draft, spool, 2, form_whole(algebra, draft, &draft->bias, dtype));
    if (draft->form == FORM_VECTOR && draft->weight.first)
        spool_matrix(algebra, draft, spool, 0, form_whole(algebra, draft, &draft->weight, dtype));
    if (draft->form == FORM_JOINED)
        join(algebra, draft, spool, dtype);
    if (draft->form == FORM_FITTED && is_dense(draft))
        fit_dense(algebra, draft, spool, seed);
    else if (draft->form == FORM_FITTED)
        fit_joined(algebra, draft, spool);
    if (algebra->failed && algebra->error.kind == ERROR_FAILED)
        error_prefix(&algebra->error, "module %.200s", draft->name);
}
