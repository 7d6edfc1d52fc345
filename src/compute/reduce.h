/* The formulas of the sums over elements. Like element.h, C and CUDA both compile it. Everything is in
 * double, so back ends differ only by the order in which they add. */
#pragma once

#include "compute/element.h"

ELEMENT void compare_element(const Reduce *step, size_t i, Distances *sums)
{
    double x[MAX_COMPARED];
    bool finite = true;
    for (int k = 0; k < step->inputs; k++) {
        x[k] = load_double(step->in[k], i);
        finite = finite && isfinite(x[k]);
    }
    sums->skipped += !finite;
    for (int k = 0; finite && k < step->inputs; k++) {
        sums->squares[k] += x[k] * x[k];
        for (int j = 0; j < k; j++)
            sums->between[PAIR(j, k)] += (x[k] - x[j]) * (x[k] - x[j]);
    }
}

ELEMENT void distances_add(Distances *sums, const Distances *more)
{
    for (int k = 0; k < MAX_COMPARED; k++)
        sums->squares[k] += more->squares[k];
    for (int pair = 0; pair < MAX_PAIRS; pair++)
        sums->between[pair] += more->between[pair];
    sums->skipped += more->skipped;
}

ELEMENT void describe_element(const Reduce *step, size_t i, Moments *sums)
{
    double x = load_double(step->in[0], i);
    if (!isfinite(x)) {
        ++*(isnan(x) ? &sums->nan : &sums->inf);
        return;
    }
    sums->pivot = sums->count == 0 ? x : sums->pivot;
    sums->least = sums->count == 0 || x < sums->least ? x : sums->least;
    sums->most = sums->count == 0 || x > sums->most ? x : sums->most;
    sums->count++;
    sums->zeros += x == 0;
    sums->sum += x - sums->pivot;
    sums->squares += (x - sums->pivot) * (x - sums->pivot);
}

/* The sums keep the pivot of the first values that they get. */
ELEMENT void moments_add(Moments *sums, const Moments *more)
{
    if (more->count) {
        sums->pivot = sums->count == 0 ? more->pivot : sums->pivot;
        sums->least = sums->count == 0 || more->least < sums->least ? more->least : sums->least;
        sums->most = sums->count == 0 || more->most > sums->most ? more->most : sums->most;
    }
    double shift = more->pivot - sums->pivot, count = (double)more->count;
    sums->squares += more->squares + shift * (2 * more->sum + count * shift);
    sums->sum += more->sum + count * shift;
    sums->count += more->count;
    sums->zeros += more->zeros;
    sums->nan += more->nan;
    sums->inf += more->inf;
}
