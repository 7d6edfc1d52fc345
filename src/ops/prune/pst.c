/* Checkpoints from parameter-efficient sparse training (PST), which keep a layer's update and mask scores
 * beside its weight. */
#include "compute/keys.h"
#include "ops/bake/factors.h"
#include "ops/prune/internal.h"

#include <string.h>

enum {
    U,
    V,
    A,
    B,
    R,
    C,
    PARTS
};

static const char *const suffixes[PARTS] = {".weight_U",      ".weight_V",      ".mask_scores_A",
                                            ".mask_scores_B", ".mask_scores_R", ".mask_scores_C"};

/* The tensor whose name has another ending. */
static const Tensor *sibling(const Model *model, const char *key, const char *ending, const char *other)
{
    char name[1100] = "";
    if (!ends_with(key, ending))
        return NULL;
    append(name, sizeof name, "%.*s%s", (int)(strlen(key) - strlen(ending)), key, other);
    const ModelTensor *entry = model_find(model, name);
    return entry ? entry->tensor : NULL;
}

bool pst_is_folded(const Model *model, const char *key)
{
    for (int part = 0; part < PARTS; part++)
        if (sibling(model, key, suffixes[part], ".weight"))
            return true;
    return false;
}

const char *pst_plain_name(const Model *model, const char *key, Arena *arena)
{
    return sibling(model, key, ".module.bias", suffixes[U])
               ? arena_printf(arena, "%.*s.bias", (int)(strlen(key) - strlen(".module.bias")), key)
               : key;
}

static bool is_product(const Tensor *left, const Tensor *right, const Tensor *weight)
{
    return left->rank == 2 && right->rank == 2 && left->elements && left->shape[1] == right->shape[0] &&
           left->shape[0] == weight->shape[0] && right->shape[1] == weight->shape[1];
}

bool pst_find(const Model *model, const ModelTensor *entry, const Settings *settings, Arena *arena,
              Pst **result, Error *error)
{
    const Tensor *parts[PARTS], *weight = entry->tensor;
    int found = 0, missing = 0;
    *result = NULL;
    for (int part = 0; part < PARTS; part++) {
        parts[part] = sibling(model, entry->key, ".weight", suffixes[part]);
        found += parts[part] != NULL;
        missing = parts[part] && dtype_is_computable(parts[part]->dtype) ? missing : part + 1;
    }
    if (!found)
        return true;
    if (missing)
        return fail(error, "%s: %.200s has PST's tensors, but no floats in its %s", model->file.path,
                    entry->key, suffixes[missing - 1] + 1);
    if (weight->rank != 2 || !weight->elements || !dtype_is_computable(weight->dtype) ||
        !is_product(parts[U], parts[V], weight) || !is_product(parts[A], parts[B], weight) ||
        parts[R]->elements != weight->shape[0] || parts[C]->elements != weight->shape[1])
        return fail(error, "%s: PST's tensors do not fit %.200s, which is %s", model->file.path, entry->key,
                    tensor_shape_label(weight).text);
    Pst *pst = *result = arena_alloc(arena, 1, sizeof *pst);

    *pst = (Pst){{.name = entry->key,
                  .tensors = {[ROLE_LEFT] = parts[U], [ROLE_RIGHT] = parts[V]},
                  .scale = 1,
                  .scalar = 1},
                 {.rows = weight->shape[0], .columns = weight->shape[1]},
                 {parts[A], parts[B], parts[R], parts[C]},
                 {settings_number(settings, "mask-alpha1"), settings_number(settings, "mask-alpha2")}};
    tensor_delta_add(&pst->tensor_delta,
                     &(ModuleDelta){&model->file, &pst->update, settings_number(settings, "weight-beta"),
                                    .rows = weight->shape[0]},
                     arena);
    return true;
}

/* abs(W) + α1 A B + α2 (R + C) */
Matrix pst_scores(const void *context, Algebra *algebra, View value)
{
    const Pst *pst = context;
    size_t rows = pst->tensor_delta.rows, columns = pst->tensor_delta.columns;
    Matrix scores = matrix_new(algebra, DTYPE_F32, rows, columns),
           weight = matrix_new(algebra, DTYPE_F32, rows, columns);
    LoraTerm term = {.left = pst->scores[0], .right = pst->scores[1], .rows = rows};
    Pair pair = factors_read_slice(algebra, &term, (Slice){0, rows, DTYPE_F32, pst->alphas[0]});
    matrix_multiply_into(algebra, scores, pair.left, pair.right, false);
    if (!algebra->failed)
        algebra->backend->combine(algebra->lane, &(Combine){rows * columns, 1, .in = {value},
                                                            .out = matrix_view(weight), .weight = {1}});
    const double *by_row = matrix_fetch(algebra, factors_read_whole(algebra, pst->scores[2]));
    const double *by_column = matrix_fetch(algebra, factors_read_whole(algebra, pst->scores[3]));
    const float *weights = matrix_fetch(algebra, weight);
    float *out = matrix_fetch(algebra, scores);
    for (size_t row = 0; out && row < rows; row++)
        for (size_t column = 0, i = row * columns; column < columns; column++, i++)
            out[i] = magnitude_in_order((float)((double)fabsf(weights[i]) + out[i] +
                                                pst->alphas[1] * (by_row[row] + by_column[column])));
    matrix_send(algebra, scores);
    return scores;
}
