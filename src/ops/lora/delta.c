#include "ops/lora/delta.h"

#include <float.h>
#include <math.h>

/* Each tile reads the right factor again, so tiles are as tall as memory allows. */
enum {
    TILE_ELEMENTS = 1 << 20,
    LEAST_TILE_ROWS = 32
};

size_t layer_tile_rows(const Layer *layer)
{
    uint64_t tallest = GREATER(TILE_ELEMENTS / layer->columns, LEAST_TILE_ROWS),
             tiles = (layer->rows + tallest - 1) / tallest;
    return (layer->rows + tiles - 1) / tiles;
}

static void deliver(Algebra *algebra, Matrix out, Matrix rows, bool accumulate)
{
    (accumulate ? matrix_add_into : matrix_scale_into)(algebra, out, 1, rows);
}

static void form_tensor(Algebra *algebra, const TensorFile *file, const Tensor *tensor, Slice slice,
                        Matrix out, bool accumulate)
{
    Matrix rows = accumulate ? matrix_new(algebra, out.dtype, out.rows, out.columns) : out;
    factors_read_into(algebra, rows, file, tensor, slice.first * out.columns, slice.weight);
    if (accumulate)
        deliver(algebra, out, rows, true);
}

static void form_term(Algebra *algebra, const TensorFile *file, const LoraTerm *term, Slice slice, Matrix out,
                      bool accumulate)
{
    if (term->whole) {
        form_tensor(algebra, file, term->whole, slice, out, accumulate);
        return;
    }
    Pair pair = factors_read_slice(algebra, file, term, slice);
    matrix_multiply_into(algebra, out, pair.left, pair.right, accumulate);
}

static Matrix term_rows(Algebra *algebra, const TensorFile *file, const LoraTerm *term, Span rows,
                        double weight)
{
    Matrix out = matrix_new(algebra, DTYPE_F64, rows.count, term->columns);
    form_term(algebra, file, term, (Slice){rows.first, rows.count, DTYPE_F64, weight}, out, false);
    return out;
}

static void form_loha(Algebra *algebra, const TensorFile *file, const LoraTerm terms[2], Slice slice,
                      Matrix out, bool accumulate)
{
    Pair pairs[2];
    Matrix halves[2];
    for (int i = 0; i < 2; i++) {
        pairs[i] = factors_read_slice(algebra, file, &terms[i],
                                      (Slice){slice.first, slice.count, DTYPE_F64, i ? 1 : slice.weight});
        halves[i] = matrix_new(algebra, DTYPE_F64, out.rows, out.columns);
    }
    factors_form_hadamard(algebra, pairs, 0, halves);
    matrix_send(algebra, halves[0]);
    deliver(algebra, out, halves[0], accumulate);
}

/* Each row of the first term makes as many of Δ's as the second has. */
static void form_lokr(Algebra *algebra, const TensorFile *file, const LoraTerm terms[2], Slice slice,
                      Matrix out, bool accumulate)
{
    for (uint64_t done = 0, count; done < slice.count && !algebra->failed; done += count) {
        Mark mark = algebra->top;
        uint64_t row = slice.first + done;
        count = LESSER(slice.count - done, terms[1].rows - row % terms[1].rows);
        Matrix outer = term_rows(algebra, file, &terms[0], (Span){row / terms[1].rows, 1}, slice.weight);
        Matrix inner = term_rows(algebra, file, &terms[1], (Span){row % terms[1].rows, count}, 1);
        deliver(algebra, matrix_rows(out, done, count), factors_kronecker(algebra, outer, inner), accumulate);
        algebra->top = mark;
    }
}

/* The module's own Δ, without any magnitude, from row `first`. */
static void form_delta(Algebra *algebra, const Patch *patch, double factor, uint64_t first, Matrix out,
                       bool accumulate)
{
    const LoraModule *module = patch->module;
    Slice slice = {first, out.rows, out.dtype, factor * module->scale * module->scalar};
    LoraTerm terms[] = {lora_term(module, 0), lora_term(module, lora_term_count(module) - 1)};
    (module->type == LORA_LOHA   ? form_loha
     : module->type == LORA_LOKR ? form_lokr
                                 : form_term)(algebra, patch->file, terms, slice, out, accumulate);
}

static void form_transposed(Algebra *algebra, const Patch *patch, uint64_t first, Matrix out, bool accumulate)
{
    const LoraModule *module = patch->module;
    Pair pair;
    if (module->type == LORA_PLAIN) {
        pair = factors_read_module(algebra, patch->file, module, out.dtype, patch_weight(patch));
    } else {
        Matrix whole = matrix_new(algebra, out.dtype, module->rows, module->columns);
        form_delta(algebra, patch, patch->factor, 0, whole, false);
        pair = factors_of_matrix(algebra, whole);
    }
    matrix_multiply_into(algebra, out, matrix_rows(matrix_transposed(pair.right), first, out.rows),
                         matrix_transposed(pair.left), accumulate);
}

static void form_bias(Algebra *algebra, const Patch *patch, uint64_t first, Matrix out, bool accumulate)
{
    const LoraModule *module = patch->module;
    for (Role role = ROLE_BIAS; role <= ROLE_UP_BIAS; role++) {
        if (!module->tensors[role])
            continue;
        double weight = role == ROLE_BIAS ? patch->factor : patch_weight(patch);
        form_tensor(algebra, patch->file, module->tensors[role], (Slice){.first = first, .weight = weight},
                    out, accumulate);
        accumulate = true;
    }
}

/* A run of a relative patch, fetched. IA3 has no Δ of its own. */
typedef struct {
    Matrix change;
    const double *base;
    double *delta;
    size_t kernel; /* columns for each input */
} Relative;

static Relative fetch_relative(Algebra *algebra, const Patch *patch, const Tile *tile, Run run)
{
    Matrix base = matrix_as(algebra, DTYPE_F64, matrix_rows(tile->base, run.first - tile->first, run.count));
    Relative relative = {.change = matrix_new(algebra, DTYPE_F64, run.count, base.columns),
                         .kernel =
                             patch->by_input ? base.columns / patch_vector(patch)->elements : base.columns};
    if (patch->module->type != LORA_IA3)
        form_delta(algebra, patch, 1, run.from, relative.change, false);
    relative.base = matrix_fetch(algebra, base);
    relative.delta =
        (patch->module->type == LORA_IA3 ? matrix_zeroed : matrix_fetch)(algebra, relative.change);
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
static size_t axis_place(const Patch *patch, const Relative *relative, Run run, size_t stretch)
{
    return patch->by_input ? stretch % (relative->change.columns / relative->kernel) : run.from + stretch;
}

static void form_relative(Algebra *algebra, const Patch *patch, const Tile *tile, Run run, Matrix out,
                          bool accumulate)
{
    Relative relative = fetch_relative(algebra, patch, tile, run);
    const double *vector =
        matrix_fetch(algebra, factors_read_whole(algebra, patch->file, patch_vector(patch)));
    bool dora = patch->module->type != LORA_IA3;
    for (size_t stretch = 0; vector && relative.delta && stretch < out.rows * out.columns / relative.kernel;
         stretch++) {
        const double *base = relative.base + stretch * relative.kernel;
        double *delta = relative.delta + stretch * relative.kernel;
        size_t place = axis_place(patch, &relative, run, stretch);
        AxisSums sums = dora && patch->by_input ? tile->sums[place] : (AxisSums){0};
        if (dora && !patch->by_input)
            add_sums(&sums, base, delta, relative.kernel);
        double gain = dora ? vector[place] / axis_norm(sums, 1) : 1 + vector[place];
        for (size_t i = 0; i < relative.kernel; i++)
            delta[i] = patch->factor * (gain * (base[i] + delta[i]) - base[i]);
    }
    matrix_send(algebra, relative.change);
    deliver(algebra, out, relative.change, accumulate);
}

void patch_survey(Algebra *algebra, const Patch *patch, const Tile *tile)
{
    Run runs[2];
    for (int i = patch_runs(patch, (Span){tile->first, tile->base.rows}, runs) - 1; i >= 0; i--) {
        Mark mark = algebra->top;
        Relative relative = fetch_relative(algebra, patch, tile, runs[i]);
        for (size_t at = 0; relative.delta && at < runs[i].count * tile->base.columns; at += relative.kernel)
            add_sums(&tile->sums[axis_place(patch, &relative, runs[i], at / relative.kernel)],
                     relative.base + at, relative.delta + at, relative.kernel);
        algebra->top = mark;
    }
}

static size_t sum_count(const Patch *patch)
{
    return patch->relative && patch->by_input && patch->module->type != LORA_IA3
               ? patch_vector(patch)->elements
               : 0;
}

size_t layer_sum_count(const Layer *layer)
{
    size_t count = 0;
    for (const Patch *patch = layer->first; patch; patch = patch->next)
        count += sum_count(patch);
    return count;
}

void layer_survey(Algebra *algebra, const Layer *layer, const Tile *tile)
{
    Tile own = *tile;
    for (const Patch *patch = layer->first; patch; patch = patch->next) {
        if (sum_count(patch)) {
            patch_survey(algebra, patch, &own);
            own.sums += sum_count(patch);
        }
    }
}

static void form_run(Algebra *algebra, const Patch *patch, const Tile *tile, Run run, Matrix out,
                     bool accumulate)
{
    Mark mark = algebra->top;
    if (patch->of_bias)
        form_bias(algebra, patch, run.from, out, accumulate);
    else if (patch->relative)
        form_relative(algebra, patch, tile, run, out, accumulate);
    else if (patch->transposed)
        form_transposed(algebra, patch, run.from, out, accumulate);
    else
        form_delta(algebra, patch, patch->factor, run.from, out, accumulate);
    algebra->top = mark;
}

void layer_form(Algebra *algebra, const Layer *layer, const Tile *tile, Matrix out)
{
    Tile own = *tile;
    Run runs[2];
    Span rows = {tile->first, out.rows};
    bool filled = !layer->first || patch_runs(layer->first, rows, runs) != 1 || runs[0].count != out.rows;
    if (filled && matrix_zeroed(algebra, out))
        matrix_send(algebra, out);
    for (const Patch *patch = layer->first; patch; patch = patch->next) {
        for (int i = patch_runs(patch, rows, runs) - 1; i >= 0; i--)
            form_run(algebra, patch, &own, runs[i],
                     matrix_rows(out, runs[i].first - tile->first, runs[i].count), filled);
        if (sum_count(patch))
            own.sums += sum_count(patch);
        filled = true;
    }
}
