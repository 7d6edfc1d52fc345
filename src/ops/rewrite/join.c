#include "ops/rewrite/join.h"

#include <string.h>

static uint64_t rank_of(const LoraModule *module)
{
    uint64_t rank = 1;
    for (int i = 0; i < lora_term_count(module); i++) {
        LoraTerm term = lora_term(module, i);
        rank *= LESSER(term.whole ? LESSER(term.rows, term.columns) : term.rank, UINT32_C(1) << 24);
    }
    return rank;
}

uint64_t join_rank(const Layer *layer)
{
    uint64_t rank = 0;
    for (const Patch *patch = layer->first; patch; patch = patch->next)
        rank += rank_of(patch->module);
    return layer_is_relative(layer) ? UINT64_MAX : rank;
}

bool join_is_plain(const Layer *layer)
{
    const Patch *patch = layer->first;
    while (patch && patch->module->type == LORA_PLAIN && !patch->relative)
        patch = patch->next;
    return layer->first && !patch;
}

static Pair factors_of_patch(Algebra *algebra, const Patch *patch, Dtype dtype, double weight)
{
    Pair pair = factors_read_module(algebra, patch->file, patch->module, dtype, weight);
    return patch->transposed ? (Pair){matrix_transposed(pair.right), matrix_transposed(pair.left)} : pair;
}

/* Between fetched matrices: `count` rows of one, from `run.from`, to `run.first` and `column` of the other.
 */
static void place(char *out, Matrix into, size_t column, const char *in, Matrix from, Run run)
{
    size_t size = dtype_size(into.dtype), step = from.transposed ? 1 : from.columns;
    for (size_t row = 0; in && out && row < run.count; row++)
        for (size_t at = 0; at < from.columns; at += step)
            memcpy(out + matrix_index(into, run.first + row, column + at) * size,
                   in + matrix_index(from, run.from + row, at) * size, step * size);
}

Pair join_factors(Algebra *algebra, const Layer *layer, Dtype dtype, double divisor)
{
    const Patch *patch = layer->first;
    if (!patch->next && join_is_plain(layer) && patch->rows == layer->rows && !patch->swapped &&
        !patch->transposed)
        return factors_of_patch(algebra, patch, dtype, patch_weight(patch) / divisor);
    size_t rank = join_rank(layer), done = 0;
    Pair joined = {.left = matrix_new(algebra, dtype, layer->rows, rank)};
    joined.right = matrix_new(algebra, dtype, rank, layer->columns);
    char *left = matrix_zeroed(algebra, joined.left), *right = matrix_blank(algebra, joined.right);
    for (; patch && !algebra->failed; patch = patch->next) {
        Mark mark = algebra->top;
        Pair pair = factors_of_patch(algebra, patch, dtype, patch_weight(patch) / divisor);
        const char *own_left = matrix_fetch(algebra, pair.left),
                   *own_right = matrix_fetch(algebra, pair.right);
        Run runs[2];
        for (int i = patch_runs(patch, (Span){0, layer->rows}, runs) - 1; i >= 0; i--)
            place(left, joined.left, done, own_left, pair.left, runs[i]);
        place(right, joined.right, 0, own_right, pair.right, (Run){done, pair.right.rows, 0});
        done += pair.right.rows;
        algebra->top = mark;
    }
    matrix_send(algebra, joined.left);
    matrix_send(algebra, joined.right);
    return joined;
}
