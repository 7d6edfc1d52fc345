/* Transforms of lengths with a large prime factor, such as CLIP's 49408 = 193 x 256 tokens, for which cuFFT
 * alone would take gigabytes. This is one step of Cooley and Tukey's method. The signal is read as a matrix,
 * by rows. Its columns are transformed by the definition and multiplied by twiddle factors, and cuFFT
 * transforms the rows. Frequency row + height * column is then at that row and column. A filter can work on
 * it there, so nothing is transposed. */
#pragma once

#include "lane.cuh"

#include "compute/crossover.h"

enum {
    LARGEST_RADIX = 127,     /* that cuFFT has a kernel for */
    SUM_RUN = 64,            /* terms are added in runs, which keeps the rounding of a high column small */
    HIGHEST_COLUMN = 1 << 12 /* each value costs as many operations as its column is high */
};

struct Split {
    size_t height, width; /* a height of 0 leaves the whole transform to cuFFT */
    size_t rows;          /* that are kept; for a real signal the others are their conjugates */
};

/* The columns take the factor that cuFFT lacks; two such would be too high. A tiny signal is one column,
 * which needs no plan. */
static Split split_for(size_t count)
{
    size_t height = count;
    for (size_t factor = 2; factor <= LARGEST_RADIX && count > LARGEST_RADIX; factor++)
        while (height % factor == 0)
            height /= factor;
    if (height > HIGHEST_COLUMN || (height == 1 && count > 1))
        return Split{};
    return Split{height, count / height, height / 2 + 1};
}

/* The rows, and then the roots of unity. */
static size_t split_bytes(Split split)
{
    return (split.rows * split.width + split.height) * sizeof(float2);
}

struct SplitFilter {
    Filter step;
    Split split;
    float2 *values, *roots;
};

/* exp(2 pi i part / whole) */
static __device__ float2 root_of_unity(size_t part, size_t whole)
{
    float2 root;
    sincospif((float)(2 * (double)part / (double)whole), &root.y, &root.x);
    return root;
}

static __device__ float2 times(float2 a, float2 b)
{
    return float2{a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x};
}

static __global__ void roots_kernel(SplitFilter launch)
{
    if (first_element() < launch.split.height)
        launch.roots[first_element()] = root_of_unity(first_element(), launch.split.height);
}

/* Threads go down a tile of columns before they start on the next, so that the tile stays in the cache. */
enum {
    TILE_COLUMNS = 32
};

static size_t places_in_tiles(Split split, size_t rows)
{
    return (split.width + TILE_COLUMNS - 1) / TILE_COLUMNS * TILE_COLUMNS * rows;
}

static __device__ size_t row_in_tile(size_t rows)
{
    return first_element() / TILE_COLUMNS % rows;
}

static __device__ size_t column_in_tile(size_t rows)
{
    return first_element() / TILE_COLUMNS / rows * TILE_COLUMNS + first_element() % TILE_COLUMNS;
}

static __global__ void columns_forward_kernel(SplitFilter launch)
{
    const unsigned height = (unsigned)launch.split.height, row = (unsigned)row_in_tile(launch.split.rows);
    const size_t width = launch.split.width, column = column_in_tile(launch.split.rows);
    if (column >= width)
        return;
    float2 sum = {0, 0};
    for (unsigned i = 0, power = 0; i < height;) {
        float2 run = {0, 0};
        for (unsigned end = MIN(i + SUM_RUN, height); i < end; i++, power += row) {
            power -= power >= height ? height : 0;
            float value = launch.step.signal[i * width + column];
            float2 root = launch.roots[power];
            run = float2{fmaf(value, root.x, run.x), fmaf(value, root.y, run.y)};
        }
        sum = float2{sum.x + run.x, sum.y + run.y};
    }
    float2 conjugate = times(sum, root_of_unity(row * column, launch.step.count));
    launch.values[row * width + column] = float2{conjugate.x, -conjugate.y};
}

/* A row that stands for its conjugate too counts twice. */
static __global__ void filter_rows_kernel(SplitFilter launch)
{
    const Split split = launch.split;
    for (size_t i = first_element(); i < split.rows * split.width; i += element_stride()) {
        size_t row = i / split.width, bin = row + split.height * (i % split.width), count = launch.step.count;
        double copies = 2 * row % split.height ? 2 : 1;
        float factor = (float)(copies * filter_share(&launch.step, MIN(bin, count - bin)) / (double)count);
        launch.values[i] = float2{launch.values[i].x * factor, launch.values[i].y * factor};
    }
}

static __global__ void untwiddle_kernel(SplitFilter launch)
{
    const size_t width = launch.split.width;
    for (size_t i = first_element(); i < launch.split.rows * width; i += element_stride())
        launch.values[i] = times(launch.values[i], root_of_unity(i / width * (i % width), launch.step.count));
}

static __global__ void columns_backward_kernel(SplitFilter launch)
{
    const unsigned height = (unsigned)launch.split.height, row = (unsigned)row_in_tile(height);
    const size_t width = launch.split.width, column = column_in_tile(height);
    if (column >= width)
        return;
    float sum = 0;
    for (unsigned i = 0, power = 0, rows = (unsigned)launch.split.rows; i < rows;) {
        float run = 0;
        for (unsigned end = MIN(i + SUM_RUN, rows); i < end; i++, power += row) {
            power -= power >= height ? height : 0;
            float2 value = launch.values[i * width + column], root = launch.roots[power];
            run = fmaf(value.x, root.x, fmaf(-value.y, root.y, run));
        }
        sum += run;
    }
    launch.step.signal[row * width + column] = sum;
}
