/* Overlaid histograms of one tensor. */
#include "ui/tensors/rows.h"

#include <math.h>

/* Beyond this many standard deviations, outliers would squeeze the rest into one bin. */
#define REACH 4

enum {
    MAX_BINS = 400
};

typedef struct {
    const TensorSample *sample;
    int first, last; /* series; with several, the last is the result */
    bool changes;
} Plot;

static double value_at(const Plot *plot, int series, size_t i)
{
    const float *values = plot->sample->values;
    return (double)values[(size_t)series * plot->sample->count + i] - (plot->changes ? (double)values[i] : 0);
}

static bool find_range(const Plot *plot, double *low, double *high)
{
    double count = 0, mean = 0, squares = 0;
    *low = INFINITY;
    *high = -INFINITY;
    for (int series = plot->first; series <= plot->last; series++) {
        for (size_t i = 0; i < plot->sample->count; i++) {
            double x = value_at(plot, series, i);
            if (!isfinite(x))
                continue;
            count++;
            mean += x;
            squares += x * x;
            *low = LESSER(*low, x);
            *high = GREATER(*high, x);
        }
    }
    if (count == 0)
        return false;
    mean /= count;
    double reach = REACH * sqrt(fmax(squares / count - mean * mean, 0));
    if (reach > 0) {
        *low = fmax(*low, mean - reach);
        *high = fmin(*high, mean + reach);
    }
    return true;
}

static int count_bins(const Plot *plot, int series, double low, double high, int bins, int *counts)
{
    int tallest = 0;
    for (size_t i = 0; i < plot->sample->count; i++) {
        double x = value_at(plot, series, i);
        if (!(x >= low && x <= high))
            continue;
        int bin = high > low ? (int)((x - low) / (high - low) * bins) : bins / 2;
        counts[LESSER(bin, bins - 1)]++;
    }
    for (int bin = 0; bin < bins; bin++)
        tallest = GREATER(tallest, counts[bin]);
    return tallest;
}

static Style style_of(int series)
{
    return series == 0 ? STYLE_BOLD : series == 1 ? STYLE_BETA : STYLE_WARNING;
}

/* Outlines that coincide take turns along the axis, so that neither hides the other. */
static void draw_outline(Rect area, const Plot *plot, int series, const int *counts, int bins, int tallest)
{
    int pitch = area.width / bins;
    for (int x = series - plot->first; x < bins * pitch; x += plot->last - plot->first + 1) {
        int count = counts[x / pitch];
        if (!count)
            continue;
        Pen pen = pen_at(area, area.height - (int)ceil((double)count / tallest * area.height));
        pen.x += x;
        pen_put(&pen, style_of(series), "%c", 'a' + series);
    }
}

static void draw_axis(Rect row, const Plot *plot, double low, double high)
{
    Pen pen = pen_at(row, 0);
    pen_cell(&pen, STYLE_DIM, GREATER(row.width / 2 - 20, 10), "%.3g", low);
    for (int series = plot->first; series < plot->last; series++) {
        pen_put(&pen, style_of(series), "%c", 'a' + series);
        pen_put(&pen, STYLE_DIM, " %c%s  ", 'A' + series, plot->changes ? "-A" : "");
    }
    pen_put(&pen, STYLE_ACCENT, "▄");
    pen_put(&pen, STYLE_DIM, " %s%s%s", plot->last ? "result" : "values", plot->changes ? "-A" : "",
            plot->sample->count == HISTOGRAM_SAMPLE ? ", sampled" : "");
    pen_cell(&pen, STYLE_DIM, pen.x - pen.end, "%.3g", high);
}

void histogram_draw(Rect area, const TensorSample *sample, int inputs, bool changes)
{
    bool several = sample->shared >= 0;
    Plot plot = {sample, several && changes, several ? inputs : 0, several && changes};
    double low, high;
    if (area.height < 2)
        return;
    if (!sample->ok || !find_range(&plot, &low, &high)) {
        draw_wrapped(area, 0, STYLE_DIM,
                     sample->ok ? "It has no finite values to plot." : "It cannot be read.");
        return;
    }
    Rect axis = rect_take_bottom(&area, 1);
    int bins = CLAMP((int)sqrt((double)sample->count), 8, LESSER(area.width, MAX_BINS));
    int pitch = GREATER(area.width / bins, 1), counts[MAX_TERMS + 1][MAX_BINS] = {{0}}, tallest = 1;
    bins = CLAMP(area.width / pitch, 1, MAX_BINS);
    for (int series = plot.first; series <= plot.last; series++) {
        int own = count_bins(&plot, series, low, high, bins, counts[series]);
        tallest = GREATER(tallest, own);
    }
    for (int bin = 0; bin < bins; bin++)
        draw_bar((Rect){area.x + bin * pitch, area.y, pitch, area.height}, STYLE_ACCENT,
                 (double)counts[plot.last][bin] / tallest);
    axis.width = area.width = bins * pitch;
    for (int series = plot.first; series < plot.last; series++)
        draw_outline(area, &plot, series, counts[series], bins, tallest);
    draw_axis(axis, &plot, low, high);
}
