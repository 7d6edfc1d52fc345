/* Overlaid histograms of one tensor. */
#include "ui/screens/tensors/internal.h"

#include <math.h>

/* Beyond this many standard deviations, outliers would squeeze the rest into one bin. */
#define MAX_DEVIATIONS 4

typedef struct {
    const TensorSample *sample;
    int first, last; /* series; with several, the last is the result */
    bool changes;
} HistogramSeries;

static double value_at(const HistogramSeries *plot, int series, size_t i)
{
    const float *values = plot->sample->values;
    return (double)values[(size_t)series * plot->sample->count + i] - (plot->changes ? (double)values[i] : 0);
}

static bool find_range(const HistogramSeries *plot, double *low, double *high)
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
            *low = MIN(*low, x);
            *high = MAX(*high, x);
        }
    }
    if (count == 0)
        return false;
    mean /= count;
    double reach = MAX_DEVIATIONS * sqrt(fmax(squares / count - mean * mean, 0));
    if (reach > 0) {
        *low = fmax(*low, mean - reach);
        *high = fmin(*high, mean + reach);
    }
    return true;
}

static int count_bins(const HistogramSeries *plot, int series, double low, double high, int bins, int *counts)
{
    int tallest = 0;
    for (size_t i = 0; i < plot->sample->count; i++) {
        double x = value_at(plot, series, i);
        if (!(x >= low && x <= high))
            continue;
        int bin = high > low ? (int)((x - low) / (high - low) * bins) : bins / 2;
        counts[MIN(bin, bins - 1)]++;
    }
    for (int bin = 0; bin < bins; bin++)
        tallest = MAX(tallest, counts[bin]);
    return tallest;
}

static Style style_of(int series)
{
    return series == 0 ? STYLE_BOLD : series == 1 ? STYLE_BETA : STYLE_WARNING;
}

/* Outlines that coincide take turns along the axis, so that neither hides the other. */
static void draw_outline(Rect area, const HistogramSeries *plot, int series, const int *counts, int bins,
                         int tallest)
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

static void draw_axis(Rect row, const HistogramSeries *plot, double low, double high)
{
    Pen pen = pen_at(row, 0);
    pen_cell(&pen, STYLE_DIM, MAX(row.width / 2 - 20, 10), "%.3g", low);
    for (int series = plot->first; series < plot->last; series++) {
        pen_put(&pen, style_of(series), "%c", 'a' + series);
        pen_put(&pen, STYLE_DIM, " %c%s  ", 'A' + series, plot->changes ? "-A" : "");
    }
    pen_put(&pen, STYLE_ACCENT, "▄");
    pen_put(&pen, STYLE_DIM, " %s%s%s", plot->last ? "result" : "values", plot->changes ? "-A" : "",
            plot->sample->count == HISTOGRAM_SAMPLE ? ", sampled" : "");
    pen_cell(&pen, STYLE_DIM, pen.x - pen.end, "%.3g", high);
}

static void count_all(BinCounts *histogram, const HistogramSeries *plot, int width)
{
    const TensorSample *sample = plot->sample;
    *histogram =
        (BinCounts){.serial = sample->serial, .width = width, .changes = plot->changes, .tallest = 1};
    if (!sample->task.ok || !find_range(plot, &histogram->low, &histogram->high))
        return;
    int wanted = CLAMP((int)sqrt((double)sample->count), 8, MIN(width, MAX_BINS));
    histogram->bins = CLAMP(width / MAX(width / wanted, 1), 1, MAX_BINS);
    for (int series = plot->first; series <= plot->last; series++) {
        int own = count_bins(plot, series, histogram->low, histogram->high, histogram->bins,
                             histogram->counts[series]);
        histogram->tallest = MAX(histogram->tallest, own);
    }
}

void histogram_draw(BinCounts *histogram, Rect area, const TensorSample *sample, int inputs, bool changes)
{
    bool several = sample->shared;
    HistogramSeries plot = {sample, several && changes, several ? inputs : 0, several && changes};
    if (area.height < 2)
        return;
    if (histogram->serial != sample->serial || histogram->width != area.width ||
        histogram->changes != plot.changes)
        count_all(histogram, &plot, area.width);
    int bins = histogram->bins, tallest = histogram->tallest;
    if (!bins) {
        draw_wrapped(area, 0, STYLE_DIM,
                     sample->task.ok ? "It has no finite values to plot." : "It cannot be read.");
        return;
    }
    Rect axis = rect_take_bottom(&area, 1);
    int pitch = area.width / bins;
    for (int bin = 0; bin < bins; bin++)
        draw_bar((Rect){area.x + bin * pitch, area.y, pitch, area.height}, STYLE_ACCENT,
                 (double)histogram->counts[plot.last][bin] / tallest);
    axis.width = area.width = bins * pitch;
    for (int series = plot.first; series < plot.last; series++)
        draw_outline(area, &plot, series, histogram->counts[series], bins, tallest);
    draw_axis(axis, &plot, histogram->low, histogram->high);
}
