/* Draws the preview. Distances are shares of A's norm, and a tilde marks an estimate. */
#include "ui/merge/preview.h"

#include <math.h>

enum {
    WIDEST_TRACK = 41
};

/* Where a difference is added, that difference is what a slider acts on. */
static int reference_of(const Preview *preview)
{
    return preview->mix.method->from_base ? 2 : 0;
}

static double share(const Forecast *forecast, double distance)
{
    return forecast->inputs.squares[0] > 0 ? distance / distances_norm(&forecast->inputs, 0) : 0;
}

static void append_distances(const Preview *preview, const Forecast *forecast, char *text, size_t size)
{
    for (int k = 0; k < preview->surveyor->survey.inputs; k++)
        append(text, size, "%s%s%s from %c", k ? ", " : "", forecast->estimated ? "~" : "",
               forecast_percent(forecast, forecast_distance(forecast, k)).text, 'A' + k);
}

static void describe_state(const Preview *preview, char *text, size_t size)
{
    const Surveyor *surveyor = preview->surveyor;
    const Forecast *total = &preview->total;
    if (chore_is_over(&surveyor->chore) && !surveyor->chore.ok)
        append(text, size, "%s", surveyor->opened ? surveyor->chore.error.message : "");
    else if (!preview->known)
        append(text, size, "%s", chore_is_over(&surveyor->chore) ? "" : "comparing…");
    else if (!preview->exact)
        append(text, size, "~ estimates from a sample; %d%% read",
               (int)(100 * progress_fraction(&surveyor->chore.progress)));
    else
        append(text, size, "B differs from %c by %s%s", 'A' + reference_of(preview),
               forecast_percent(total, distances_between(&total->inputs, 1, reference_of(preview))).text,
               preview->unaligned         ? " before re-basin"
               : total->inputs.skipped    ? "; NaN or Inf left out"
               : surveyor->survey.partial ? " in the tensors that all have"
                                          : "");
}

/* The shadow is how far the models are apart, and the bar how far the result moves from A. */
void preview_fill_gauges(const Preview *preview, const Sliders *sliders, SliderExtras *extras)
{
    describe_state(preview, extras->legend, sizeof extras->legend);
    double longest = 0;
    for (int i = 0; preview->known && i < sliders->blocks.count; i++) {
        const Forecast *forecast = &preview->blocks[i];
        Gauge *gauge = &extras->gauges[i];
        double apart = distances_between(&forecast->inputs, 1, reference_of(preview));
        *gauge = (Gauge){.shadow = share(forecast, apart),
                         .level = share(forecast, forecast_distance(forecast, 0)),
                         .empty = !forecast->values};
        append(gauge->label.text, sizeof gauge->label.text, "%s%s",
               preview->exact || !forecast->estimated ? "" : "~", forecast_percent(forecast, apart).text);
        longest = fmax(longest, fmax(gauge->shadow, gauge->level));
    }
    for (int i = 0; longest > 0 && i < sliders->blocks.count; i++) {
        extras->gauges[i].shadow /= longest;
        extras->gauges[i].level /= longest;
    }
    const Forecast *current = &preview->blocks[sliders->cursor];
    if (!preview->known || !current->values)
        return;
    append_distances(preview, current, extras->facts, sizeof extras->facts);
    bool ruled = false;
    for (int i = 0; i < preview->mix.rules.count; i++)
        ruled |= rule_covers(&preview->mix.rules.items[i], sliders->cursor);
    if (ruled)
        append(extras->facts, sizeof extras->facts, " · ruled");
    if (!isnan(distances_cosine(&current->inputs, 0, 1)))
        append(extras->facts, sizeof extras->facts, " · cos %.5f", distances_cosine(&current->inputs, 0, 1));
}

void preview_draw_result(const Preview *preview, Rect row)
{
    Pen pen = pen_at(rect_inset(row, 1, 0), 0);
    pen_put(&pen, STYLE_DIM, "%-9s", "result");
    if (!preview->known)
        return;
    char text[160] = "";
    append_distances(preview, &preview->total, text, sizeof text);
    double to_a = forecast_distance(&preview->total, 0), to_b = forecast_distance(&preview->total, 1);
    int width = CLAMP(pen.end - pen.x - 18 * preview->surveyor->survey.inputs - 4, 0, WIDEST_TRACK);
    if (width >= 5 && isfinite(to_a + to_b)) {
        int knob = to_a > 0 ? (int)lround((width - 1) * to_a / (to_a + to_b)) : 0;
        pen_put(&pen, STYLE_BOLD, "A ");
        pen_repeat(&pen, STYLE_GOOD, "━", knob);
        pen_repeat(&pen, STYLE_GOOD, "●", 1);
        pen_repeat(&pen, STYLE_DIM, "─", width - knob - 1);
        pen_put(&pen, STYLE_BOLD, " B  ");
    }
    pen_put(&pen, preview->total.estimated ? STYLE_WARNING : STYLE_PLAIN, "%s", text);
}

void preview_draw_chart(const Preview *preview, const Sliders *sliders, Rect area)
{
    double percents[MAX_BLOCKS], highest = 0;
    for (int i = 0; i < sliders->blocks.count; i++) {
        const Forecast *forecast = &preview->blocks[i];
        percents[i] = 100 * share(forecast, forecast_distance(forecast, 0));
        highest = fmax(highest,
                       100 * share(forecast, distances_between(&forecast->inputs, 1, reference_of(preview))));
    }
    Pen pen = pen_at(rect_inset(rect_take_top(&area, 1), 1, 0), 0);
    pen_put(&pen, STYLE_DIM, "how far each block moves from A, in percent");
    curve_draw(area, &sliders->blocks, percents, highest > 0 ? highest : 1, STYLE_GOOD, sliders->cursor);
}
