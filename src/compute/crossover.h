/* The share of each frequency that a crossover filter lets through. C and CUDA both compile this file. */
#pragma once

#include "compute/element.h"

/* A length with a large one is transformed by way of a longer convolution, which takes far more memory. */
ELEMENT size_t largest_prime_factor(size_t count)
{
    for (size_t factor = 2; factor * factor <= count; factor++)
        while (count % factor == 0 && count > factor)
            count /= factor;
    return count;
}

/* A real signal has a frequency for every other value. */
ELEMENT size_t filter_bins(const Filter *step)
{
    return step->count / 2 + 1;
}

ELEMENT double filter_share(const Filter *step, size_t bin)
{
    double position = (double)bin / (double)filter_bins(step);
    if (step->width <= 0)
        return position >= step->middle;
    double share = (position - step->middle) / step->width + 0.5;
    return CLAMP(share, 0, 1);
}

/* On the spectrum, in place of the signal. The libraries leave it to their callers to divide by the count. */
ELEMENT void filter_bin(const Filter *step, size_t bin)
{
    float factor = (float)(filter_share(step, bin) / (double)step->count);
    step->signal[2 * bin] *= factor;
    step->signal[2 * bin + 1] *= factor;
}
