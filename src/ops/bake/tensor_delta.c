/* Computes a tensor's change from its modules' deltas, a tile of rows at a time, for every type of module. */
#include "ops/bake/tensor_delta.h"

#include <assert.h>
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Each tile reads the right factor again, so tiles are as tall as memory allows. */
enum {
    TILE_ELEMENTS = 1 << 20,
    LEAST_TILE_ROWS = 32
};

size_t tensor_delta_tile_rows(const TensorDelta *tensor_delta)
{
    uint64_t tallest = MAX(TILE_ELEMENTS / tensor_delta->columns, LEAST_TILE_ROWS),
             tiles = (tensor_delta->rows + tallest - 1) / tallest;
    return (tensor_delta->rows + tiles - 1) / tiles;
}

static void deliver(Algebra *algebra, Matrix out, Matrix rows, bool accumulate)
{
    (accumulate ? matrix_add_into : matrix_scale_into)(algebra, out, 1, rows);
}

static void form_tensor(Algebra *algebra, const Tensor *tensor, Slice slice, Matrix out, bool accumulate)
{
    Matrix rows = accumulate ? matrix_new(algebra, out.dtype, out.rows, out.columns) : out;
    matrix_read(algebra, rows, tensor->value, slice.first * out.columns, slice.weight);
    if (accumulate)
        deliver(algebra, out, rows, true);
}

static void form_term(Algebra *algebra, const LoraTerm *term, Slice slice, Matrix out, bool accumulate)
{
    if (term->whole) {
        form_tensor(algebra, term->whole, slice, out, accumulate);
        return;
    }
    Pair pair = factors_read_slice(algebra, term, slice);
    matrix_multiply_into(algebra, out, pair.left, pair.right, accumulate);
}

static Matrix term_rows(Algebra *algebra, const LoraTerm *term, Span rows, double weight)
{
    Matrix out = matrix_new(algebra, DTYPE_F64, rows.count, term->columns);
    form_term(algebra, term, (Slice){rows.first, rows.count, DTYPE_F64, weight}, out, false);
    return out;
}

static void form_loha(Algebra *algebra, const LoraTerm terms[2], Slice slice, Matrix out, bool accumulate)
{
    Pair pairs[2];
    Matrix halves[2];
    for (int i = 0; i < 2; i++) {
        pairs[i] = factors_read_slice(algebra, &terms[i],
                                      (Slice){slice.first, slice.count, DTYPE_F64, i ? 1 : slice.weight});
        halves[i] = matrix_new(algebra, DTYPE_F64, out.rows, out.columns);
    }
    factors_form_hadamard(algebra, pairs, 0, halves);
    matrix_send(algebra, halves[0]);
    deliver(algebra, out, halves[0], accumulate);
}

/* Each row of the first term makes as many of Δ's as the second has. */
static void form_lokr(Algebra *algebra, const LoraTerm terms[2], Slice slice, Matrix out, bool accumulate)
{
    for (uint64_t done = 0, count; done < slice.count && !algebra->failed; done += count) {
        Mark mark = algebra->top;
        uint64_t row = slice.first + done;
        count = MIN(slice.count - done, terms[1].rows - row % terms[1].rows);
        Matrix outer = term_rows(algebra, &terms[0], (Span){row / terms[1].rows, 1}, slice.weight);
        Matrix inner = term_rows(algebra, &terms[1], (Span){row % terms[1].rows, count}, 1);
        deliver(algebra, matrix_rows(out, done, count), factors_kronecker(algebra, outer, inner), accumulate);
        algebra->top = mark;
    }
}

/* The module's own Δ, without any magnitude, from row `first`. */
static void form_delta(Algebra *algebra, const ModuleDelta *delta, double factor, uint64_t first, Matrix out,
                       bool accumulate)
{
    const LoraModule *module = delta->module;
    Slice slice = {first, out.rows, out.dtype, factor * module->scale * module->scalar};
    LoraTerm terms[] = {lora_term(module, 0), lora_term(module, lora_term_count(module) - 1)};
    (module->type == LORA_LOHA   ? form_loha
     : module->type == LORA_LOKR ? form_lokr
                                 : form_term)(algebra, terms, slice, out, accumulate);
}

static void form_transposed(Algebra *algebra, const ModuleDelta *delta, double factor, uint64_t first,
                            Matrix out, bool accumulate)
{
    const LoraModule *module = delta->module;
    Pair pair;
    if (module->type == LORA_PLAIN) {
        pair = factors_read_module(algebra, module, out.dtype, factor * module->scale * module->scalar);
    } else {
        Matrix whole = matrix_new(algebra, out.dtype, module->rows, module->columns);
        form_delta(algebra, delta, factor, 0, whole, false);
        pair = factors_of_matrix(algebra, whole);
    }
    matrix_multiply_into(algebra, out, matrix_rows(matrix_transposed(pair.right), first, out.rows),
                         matrix_transposed(pair.left), accumulate);
}

static void form_bias(Algebra *algebra, const ModuleDelta *delta, uint64_t first, Matrix out, bool accumulate)
{
    const LoraModule *module = delta->module;
    for (Role role = ROLE_BIAS; role <= ROLE_UP_BIAS; role++) {
        if (!module->tensors[role])
            continue;
        double weight = role == ROLE_BIAS ? delta->factor : module_delta_weight(delta);
        form_tensor(algebra, module->tensors[role], (Slice){.first = first, .weight = weight}, out,
                    accumulate);
        accumulate = true;
    }
}

/* A copy with fewer columns, or with more that are zero. */
static Matrix with_columns(Algebra *algebra, Matrix matrix, size_t columns)
{
    Matrix copy = matrix_new(algebra, matrix.dtype, matrix.rows, columns);
    const char *in = matrix_fetch(algebra, matrix);
    char *out = matrix_zeroed(algebra, copy);
    size_t size = dtype_size(matrix.dtype);
    for (size_t row = 0; in && out && row < matrix.rows; row++)
        memcpy(out + matrix_index(copy, row, 0) * size, in + matrix_index(matrix, row, 0) * size,
               MIN(columns, matrix.columns) * size);
    matrix_send(algebra, copy);
    return copy;
}

/* A run of a relative delta, fetched. IA3 has no Δ of its own. */
typedef struct {
    Matrix change;
    const double *base;
    double *delta;
    size_t kernel; /* columns for each input */
} Relative;

static Relative fetch_relative(Algebra *algebra, const ModuleDelta *delta, const Tile *tile, Run run)
{
    Matrix base = matrix_as(algebra, DTYPE_F64, matrix_rows(tile->base, run.first - tile->first, run.count));
    base = delta->columns ? with_columns(algebra, base, delta->columns) : base;
    Relative relative = {.change = matrix_new(algebra, DTYPE_F64, run.count, base.columns),
                         .kernel = delta->by_input ? base.columns / module_delta_vector(delta)->elements
                                                   : base.columns};
    if (delta->module->type != LORA_IA3)
        (delta->transposed ? form_transposed : form_delta)(algebra, delta, 1, run.from, relative.change,
                                                           false);
    relative.base = matrix_fetch(algebra, base);
    relative.delta =
        (delta->module->type == LORA_IA3 ? matrix_zeroed : matrix_fetch)(algebra, relative.change);
    return relative;
}

static void add_sums(AxisSums *sums, const double *base, const double *delta, size_t count)
{
    AxisSums own = *sums;
    for (size_t i = 0; i < count; i++) {
        own.base += base[i] * base[i];
        own.cross += base[i] * delta[i];
        own.change += delta[i] * delta[i];
    }
    *sums = own;
}

double axis_norm(AxisSums sums, double k)
{
    double squares = sums.base + k * (2 * sums.cross + k * sums.change);
    return sqrt(squares < 0 ? 0 : squares) + FLT_EPSILON;
}

/* Elements that share a value of the module's vector lie in stretches of `kernel`. */
static size_t axis_place(const ModuleDelta *delta, const Relative *relative, Run run, size_t stretch)
{
    return delta->by_input ? stretch % (relative->change.columns / relative->kernel) : run.from + stretch;
}

static void form_relative(Algebra *algebra, const ModuleDelta *delta, const Tile *tile, Run run, Matrix out,
                          bool accumulate)
{
    Relative relative = fetch_relative(algebra, delta, tile, run);
    const double *vector = matrix_fetch(algebra, factors_read_whole(algebra, module_delta_vector(delta)));
    bool dora = delta->module->type != LORA_IA3;
    for (size_t stretch = 0; vector && relative.delta && stretch < out.rows * out.columns / relative.kernel;
         stretch++) {
        const double *base = relative.base + stretch * relative.kernel;
        double *change = relative.delta + stretch * relative.kernel;
        size_t place = axis_place(delta, &relative, run, stretch);
        AxisSums sums = dora && delta->by_input ? tile->sums[place] : (AxisSums){0};
        if (dora && !delta->by_input)
            add_sums(&sums, base, change, relative.kernel);
        double gain = dora ? vector[place] / axis_norm(sums, 1) : 1 + vector[place];
        for (size_t i = 0; i < relative.kernel; i++)
            change[i] = delta->factor * (gain * (base[i] + change[i]) - base[i]);
    }
    matrix_send(algebra, relative.change);
    deliver(algebra, out, relative.change, accumulate);
}

void module_delta_measure(Algebra *algebra, const ModuleDelta *delta, const Tile *tile)
{
    for (Run run = {0}; module_delta_next_run(delta, (Span){tile->first, tile->base.rows}, &run);) {
        Mark mark = algebra->top;
        Relative relative = fetch_relative(algebra, delta, tile, run);
        for (size_t at = 0; relative.delta && at < run.count * relative.change.columns; at += relative.kernel)
            add_sums(&tile->sums[axis_place(delta, &relative, run, at / relative.kernel)], relative.base + at,
                     relative.delta + at, relative.kernel);
        algebra->top = mark;
    }
}

static size_t sum_count(const ModuleDelta *delta)
{
    return delta->relative && delta->by_input && delta->module->type != LORA_IA3
               ? module_delta_vector(delta)->elements
               : 0;
}

size_t tensor_delta_sum_count(const TensorDelta *tensor_delta)
{
    size_t count = 0;
    for (const ModuleDelta *delta = tensor_delta->first; delta; delta = delta->next)
        count += sum_count(delta);
    return count;
}

void tensor_delta_measure(Algebra *algebra, const TensorDelta *tensor_delta, const Tile *tile)
{
    Tile own = *tile;
    for (const ModuleDelta *delta = tensor_delta->first; delta; delta = delta->next) {
        if (sum_count(delta)) {
            module_delta_measure(algebra, delta, &own);
            own.sums += sum_count(delta);
        }
    }
}

static void form_run(Algebra *algebra, const ModuleDelta *delta, const Tile *tile, Run run, Matrix out,
                     bool accumulate)
{
    if (delta->of_bias)
        form_bias(algebra, delta, run.from, out, accumulate);
    else if (delta->relative)
        form_relative(algebra, delta, tile, run, out, accumulate);
    else
        (delta->transposed ? form_transposed : form_delta)(algebra, delta, delta->factor, run.from, out,
                                                           accumulate);
}

static void form_narrow_run(Algebra *algebra, const ModuleDelta *delta, const Tile *tile, Run run, Matrix out,
                            bool accumulate)
{
    Matrix own = matrix_new(algebra, out.dtype, out.rows, delta->columns);
    form_run(algebra, delta, tile, run, own, false);
    deliver(algebra, out, with_columns(algebra, own, out.columns), accumulate);
}

void tensor_delta_form(Algebra *algebra, const TensorDelta *tensor_delta, const Tile *tile, Matrix out)
{
    Tile own = *tile;
    Run run = {0};
    Span rows = {tile->first, out.rows};
    assert(out.dtype == DTYPE_F32 || out.dtype == DTYPE_F64);
    /* If the first delta covers the whole tile it overwrites it, which saves zeroing. */
    bool filled = !tensor_delta->first || !module_delta_next_run(tensor_delta->first, rows, &run) ||
                  run.count != out.rows;
    if (filled && matrix_zeroed(algebra, out))
        matrix_send(algebra, out);
    for (const ModuleDelta *delta = tensor_delta->first; delta; delta = delta->next) {
        for (run = (Run){0}; module_delta_next_run(delta, rows, &run);) {
            Mark mark = algebra->top;
            (delta->columns ? form_narrow_run : form_run)(
                algebra, delta, &own, run, matrix_rows(out, run.first - tile->first, run.count), filled);
            algebra->top = mark;
        }
        if (sum_count(delta))
            own.sums += sum_count(delta);
        filled = true;
    }
}

void tensor_delta_walk(Algebra *algebra, const TensorDelta *tensor_delta, const Node *base, AxisSums *sums,
                       void (*visit)(void *context, Algebra *algebra, const Tile *tile), void *context)
{
    size_t step = tensor_delta_tile_rows(tensor_delta);
    for (uint64_t first = 0; first < tensor_delta->rows && !algebra->failed; first += step) {
        Mark mark = algebra->top;
        Tile tile = {
            first, {.rows = MIN(step, tensor_delta->rows - first), .columns = tensor_delta->columns}, sums};
        if (base) {
            tile.base = matrix_new(algebra, base->dtype == DTYPE_F64 ? DTYPE_F64 : DTYPE_F32, tile.base.rows,
                                   tensor_delta->columns);
            matrix_read(algebra, tile.base, base, first * tensor_delta->columns, 1);
        }
        visit(context, algebra, &tile);
        algebra->top = mark;
    }
}

typedef struct {
    const TensorDelta *tensor_delta;
    Dtype dtype;
    void (*visit)(void *context, Algebra *algebra, const Tile *tile, Matrix change);
    void *context;
} Walker;

static void visit_to_measure(void *context, Algebra *algebra, const Tile *tile)
{
    tensor_delta_measure(algebra, ((const Walker *)context)->tensor_delta, tile);
}

static void visit_to_form(void *context, Algebra *algebra, const Tile *tile)
{
    const Walker *walker = context;
    Matrix change = matrix_new(algebra, walker->dtype, tile->base.rows, tile->base.columns);
    tensor_delta_form(algebra, walker->tensor_delta, tile, change);
    walker->visit(walker->context, algebra, tile, change);
}

void tensor_delta_walk_changes(
    Algebra *algebra, const TensorDelta *tensor_delta, const Node *base, Dtype dtype,
    void (*visit)(void *context, Algebra *algebra, const Tile *tile, Matrix change), void *context)
{
    Walker walker = {tensor_delta, dtype, visit, context};
    AxisSums *sums = calloc(tensor_delta_sum_count(tensor_delta) + 1, sizeof *sums);
    if (!sums) {
        algebra_fail(algebra, "out of memory");
        return;
    }
    if (tensor_delta_sum_count(tensor_delta))
        tensor_delta_walk(algebra, tensor_delta, base, sums, visit_to_measure, &walker);
    tensor_delta_walk(algebra, tensor_delta, base, sums, visit_to_form, &walker);
    free(sums);
}
