/* Finding the scale, and perhaps the offset, that suit a run of 16 or 32 values. Each trial rounds the values
 * to some grid, and then fits the grid to those codes by least squares. The trials include every grid that
 * starts and ends on the run's extremes, so values that were quantised before keep their codes.
 *
 * WIDTH runs are searched side by side: x[i] holds the ith value of each. */
#pragma once

#include "compute/codec/levels.h"

/* A value is `scale` times its level, less `offset`. */
typedef struct {
    Floats scale, offset;
    Floats error; /* the sum of squares, less a constant */
} Grid;

SIMD void keep_better(Grid *best, Floats scale, Floats offset, Floats error)
{
    Truths better = error < best->error;
    best->scale = either(better, scale, best->scale);
    best->offset = either(better, offset, best->offset);
    best->error = either(better, error, best->error);
}

SIMD Floats nearest_level(const Codec *codec, Floats x)
{
    if (!codec->tabled)
        return nearest_whole(clamped(x, codec->least, codec->most));
    return looked_up(codec->levels, level_index(codec, x, all_of(0)));
}

CODEC void try_scale(const Codec *codec, const Floats *x, Floats inverse, Grid *best)
{
    Floats squares = all_of(0), products = all_of(0);
    for (uint32_t i = 0; i < codec->run; i++) {
        Floats level = nearest_level(codec, x[i] * inverse);
        squares += level * level;
        products += level * x[i];
    }
    Floats scale = quotient(products, squares);
    keep_better(best, scale, all_of(0), -scale * products);
}

/* The levels reach further below 0 than above it, so the scale's sign puts the largest value there. */
CODEC Grid search_scale(const Codec *codec, const Floats *x, Floats low, Floats high)
{
    Grid best = {all_of(0), all_of(0), all_of(INFINITY)};
    Floats inverse = quotient(all_of(1), either(-low > high, low, high));
    for (int trial = codec->first_trial; trial <= codec->last_trial; trial++) {
        float inwards = (float)trial * codec->trial_step;
        try_scale(codec, x, inverse * (codec->least + inwards), &best);
        if (codec->tabled)
            try_scale(codec, x, inverse * (codec->most - inwards), &best);
    }
    return best;
}

/* The values start at 0. The offset must be at least `floor`. */
CODEC void try_grid(const Codec *codec, const Floats *x, Floats sum, Floats floor, Floats inverse,
                    Floats shift, Grid *best)
{
    Floats levels = all_of(0), squares = all_of(0), products = all_of(0);
    for (uint32_t i = 0; i < codec->run; i++) {
        Floats level = nearest_whole(clamped(x[i] * inverse + shift, 0, codec->most));
        levels += level;
        squares += level * level;
        products += level * x[i];
    }
    float count = (float)codec->run;
    Floats scale = quotient(count * products - levels * sum, count * squares - levels * levels);
    Floats offset = (scale * levels - sum) * (1 / count);
    scale = either(offset < floor, quotient(products + floor * levels, squares), scale);
    offset = greater(offset, floor);
    keep_better(best, scale, offset,
                scale * (scale * squares - 2 * (offset * levels + products)) +
                    offset * (count * offset + 2 * sum));
}

/* Moves each end of the grid in and out. A K type's offsets cannot be negative. */
CODEC Grid search_grid(const Codec *codec, Floats *x, Floats low, Floats high)
{
    Floats floor = all_of(-0x1p20F), sum = all_of(0);
    if (codec->scale_levels)
        floor = low = lesser(low, all_of(0));
    for (uint32_t i = 0; i < codec->run; i++)
        sum += x[i] -= low;
    Grid best = {all_of(0), all_of(0), all_of(INFINITY)};
    Floats inverse = quotient(all_of(1), high - low);
    for (int below = codec->first_trial; below <= codec->last_trial; below++)
        for (int above = codec->first_trial; above <= codec->last_trial; above++)
            try_grid(codec, x, sum, floor,
                     inverse * (codec->most - (float)(below + above) * codec->trial_step),
                     all_of((float)below * codec->trial_step), &best);
    inverse = quotient(all_of(1), best.scale);
    try_grid(codec, x, sum, floor, inverse, best.offset * inverse, &best);
    best.offset -= low;
    return best;
}

/* For the WIDTH runs from `values` on. */
CODEC Grid search_runs(const Codec *codec, const float *values)
{
    Floats x[32], low = all_of(INFINITY), high = -low;
    for (uint32_t i = 0; i < codec->run; i++) {
        x[i] = floats_apart(values + i, codec->run);
        low = lesser(low, x[i]);
        high = greater(high, x[i]);
    }
    return codec->offset_at ? search_grid(codec, x, low, high) : search_scale(codec, x, low, high);
}
