/* Least squares on the distances between the models, so no weight is read again for each method. */
#include "analysis/fit.h"

#include "analysis/merge_estimate.h"
#include "compute/reduce.h"
#include "tensor/encoding.h"

#include <assert.h>
#include <string.h>

/* Residuals at which the verdict changes. */
#define CLOSE 0.1
#define USELESS 0.7

/* Two directions whose squared sine is smaller cannot be told apart. */
#define PARALLEL 1e-9

/* The inner product of x[p] - x[q] and x[r] - x[s]. */
static double inner(const Distances *sums, int p, int q, int r, int s)
{
    const int pairs[4][2] = {{p, s}, {q, r}, {p, r}, {q, s}};
    double twice = 0;
    for (int i = 0; i < 4; i++)
        if (pairs[i][0] != pairs[i][1])
            twice += (i < 2 ? 1 : -1) * sums->between[EITHER_PAIR(pairs[i][0], pairs[i][1])];
    return twice / 2;
}

/* Where the merged model lies from A, in steps of B - A and C - A. A step that cannot be told is NaN. */
static void project_on_plane(const Distances *sums, int merged, double *b, double *c)
{
    double bb = inner(sums, 1, 0, 1, 0), cc = inner(sums, 2, 0, 2, 0), bc = inner(sums, 1, 0, 2, 0);
    double mb = inner(sums, merged, 0, 1, 0), mc = inner(sums, merged, 0, 2, 0), area = bb * cc - bc * bc;
    bool plane = area > PARALLEL * bb * cc;
    *b = plane ? (mb * cc - mc * bc) / area : bb > 0 ? mb / bb : NAN;
    *c = plane ? (mc * bb - mb * bc) / area : bb == 0 && cc > 0 ? mc / cc : NAN;
}

static double or_zero(double value)
{
    return isnan(value) ? 0 : value;
}

double fit_round(double weight)
{
    return round(or_zero(weight) * 1e4) / 1e4 + 0.0;
}

/* The squared distance from a blend of the parents to the merged model. */
static double misfit(const Distances *sums, const Blend *blend, int merged)
{
    double weights[MAX_COMPARED] = {0};
    memcpy(weights, blend->weight, (size_t)merged * sizeof *weights);
    weights[merged] = -1;
    return distances_of_sum(sums, weights, merged + 1);
}

/* Returns the squared distance that is left. */
static double solve_block(const Distances *sums, const Method *method, int merged, double *alpha,
                          double *beta)
{
    *beta = NAN;
    if (method->uses_beta) {
        project_on_plane(sums, merged, alpha, beta);
        Blend blend = {.weight = {1 - or_zero(*alpha) - or_zero(*beta), or_zero(*alpha), or_zero(*beta)}};
        /* sum_twice gives B a share of what C leaves. */
        double share = method->blend(1, or_zero(*beta)).weight[1];
        *alpha = fabs(share) > 1e-4 ? *alpha / share : NAN;
        return misfit(sums, &blend, merged);
    }
    int from = method->blend(1, 0).difference ? 2 : 0;
    double length = inner(sums, 1, from, 1, from);
    *alpha = length > 0 ? inner(sums, merged, 0, 1, from) / length : NAN;
    Blend blend = method->blend(or_zero(*alpha), 0);
    return misfit(sums, &blend, merged);
}

static double ratio(double left, double moved)
{
    return left > 0 ? sqrt(left / moved) : 0;
}

/* Many merges have a VAE baked in. If the rest of its block is explained far better without it, it is one. */
static double reconsider_vae(const Distances *rest, const Distances *vae, int merged, double left, int block,
                             Fit *fit)
{
    double alpha, beta, without = solve_block(rest, fit->method, merged, &alpha, &beta);
    Blend blend = fit->method->blend(or_zero(alpha), or_zero(beta));
    double to_a = vae->between[PAIR(0, merged)], to_b = vae->between[PAIR(1, merged)],
           blended = misfit(vae, &blend, merged);
    if (isnan(alpha) || without >= left / 10 || blended < 1e-4 * fmax(to_a, to_b) ||
        blended <= 1e-6 * vae->squares[merged])
        return left;
    fit->alpha[block] = alpha;
    fit->beta[block] = beta;
    double nearest = fmin(to_a, to_b);
    fit->vae = nearest >= blended / 10 ? "other" : to_a <= to_b ? "a" : "b";
    return without + fmin(nearest, blended);
}

static void solve(const ModelComparison *comparison, const Method *method, Fit *fit)
{
    *fit = (Fit){.method = method, .vae = "blend"};
    int merged = comparison->inputs - 1;
    double all_left = 0, all_moved = 0, rest_left = 0, rest_moved = 0;
    for (int block = 0; block < comparison->blocks.count; block++) {
        Distances rest = {0}, vae = {0};
        for (size_t i = 0; i < comparison->count; i++)
            if (comparison->tensors[i].block == block)
                distances_add(comparison->tensors[i].entry->part == PART_VAE ? &vae : &rest,
                              comparison_sums(comparison, i));
        Distances whole = rest;
        distances_add(&whole, &vae);
        double left = solve_block(&whole, method, merged, &fit->alpha[block], &fit->beta[block]);
        if (vae.squares[merged] > 0)
            left = reconsider_vae(&rest, &vae, merged, left, block, fit);
        fit->residuals[block] = ratio(left, whole.between[PAIR(0, merged)]);
        Blend blend = method->blend(or_zero(fit->alpha[block]), or_zero(fit->beta[block]));
        rest_left += misfit(&rest, &blend, merged);
        rest_moved += rest.between[PAIR(0, merged)];
        all_left += left;
        all_moved += whole.between[PAIR(0, merged)];
    }
    fit->residual = ratio(all_left, all_moved);
    fit->without_vae = ratio(rest_left, rest_moved);
}

/* weighted_subtraction has only the product of its weights to show, and is a weighted sum anyway. */
static bool can_fit(const Method *method, int parents)
{
    return method->blend && method->inputs <= parents && (!method->uses_beta || method->inputs == MAX_TERMS);
}

bool fit_solve(const ModelComparison *comparison, const Method *method, Fit *fit, Error *error)
{
    assert(comparison->exact);
    int parents = comparison->inputs - 1;
    if (method && !method->blend)
        return fail_usage(error, "%s is not linear, so it cannot be fitted", method->choice.name);
    if (method && !can_fit(method, parents))
        return method->inputs > parents
                   ? fail_usage(error, "%s takes three parents", method->choice.name)
                   : fail_usage(error, "%s's two weights cannot be told apart; fit weighted_sum",
                                method->choice.name);
    solve(comparison, method ? method : merge_methods, fit);
    /* The two methods with a beta reach the same results, and the later one's weights are the shares. */
    for (const Method *other = merge_methods + 1; !method && other->choice.name; other++) {
        if (!can_fit(other, parents))
            continue;
        Fit trial;
        solve(comparison, other, &trial);
        if (trial.residual < 0.9 * fit->residual - 1e-6 ||
            (fit->method->uses_beta && trial.residual <= fit->residual * (1 + 1e-6)))
            *fit = trial;
    }
    return true;
}

static bool is_rounding(const Fit *fit, const ModelComparison *comparison)
{
    int merged = comparison->inputs - 1;
    Distances all = {0};
    for (size_t i = 0; i < comparison->count; i++)
        distances_add(&all, comparison_sums(comparison, i));
    Dtype dtype = model_main_dtype(comparison->models[merged]);
    double share = dtype == DTYPE_BF16 ? 0x1p-8 : dtype == DTYPE_F16 ? 0x1p-11 : 0x1p-20;
    const TensorFile *file = &comparison->models[merged]->file;
    for (const Tensor *tensor = file->tensors; tensor < file->tensors + file->count; tensor++)
        share = fmax(share, tensor->packing ? 2 * tensor->packing->encoding->typical_error : 0);
    double rounding = share * distances_norm(&all, merged);
    return fit->residual * distances_between(&all, 0, merged) <= rounding || fit->residual < 1e-4;
}

static bool has_foreign_vae(const Fit *fit)
{
    return strcmp(fit->vae, "other") == 0 && fit->without_vae < CLOSE;
}

bool fit_is_useful(const Fit *fit, const ModelComparison *comparison)
{
    return fit->residual < USELESS || has_foreign_vae(fit) || is_rounding(fit, comparison);
}

const char *fit_verdict(const Fit *fit, const ModelComparison *comparison)
{
    if (is_rounding(fit, comparison))
        return fit->residual < CLOSE ? "these weights explain it, to within rounding"
                                     : "it is so near A that its rounding accounts for that much";
    if (has_foreign_vae(fit))
        return "these weights explain it, but for a VAE from elsewhere";
    return fit->residual < CLOSE ? "these weights nearly explain it"
           : fit->residual < USELESS
               ? "these weights explain only part of it; it may have another parent, or weights within blocks"
               : "it is no merge of these models";
}
