/* Draws sliders, their gauges, and curves as bar charts. */
#include "ui/sliders/internal.h"

#include <math.h>
#include <string.h>

enum {
    MARK_COLUMNS = 2,
    NAME_COLUMNS = 6,
    VALUE_COLUMNS = 6,
    GAUGE_LABEL_COLUMNS = 8,
    ERROR_COLUMNS = 7,
    NARROW_CELL = 36,
    BRIEF_VALUE_COLUMNS = 5,
    BRIEF_LABEL_COLUMNS = 7,
    MARGIN = 1,
    AXIS_COLUMNS = 6
};

const char *curve_symbol(const Sliders *sliders, int curve)
{
    if (sliders->symbol)
        return sliders->symbol;
    return sliders->use == USE_LORA ? "weight" : curve == CURVE_ALPHA ? "α" : "β";
}

Style curve_style(int curve)
{
    return curve == CURVE_ALPHA ? STYLE_ACCENT : STYLE_BETA;
}

/* In a narrow cell, two values leave room for a gauge's number but not for its bar. */
static int gauge_columns(Rect cell, int curves)
{
    int share = cell.width / 3 - (curves - 1) * VALUE_COLUMNS;
    return cell.width < NARROW_CELL ? GAUGE_LABEL_COLUMNS * (curves == 1) : MAX(share, GAUGE_LABEL_COLUMNS);
}

static int narrow_gauge_columns(Rect cell, bool gauged)
{
    return gauged && cell.width >= LABELLED_CELL ? BRIEF_LABEL_COLUMNS : 1;
}

Rect slider_track(const SliderLayout *layout, int block, int curves, bool gauged)
{
    Rect cell = layout->cells[block];
    if (layout->name_columns) {
        cell.width -= BRIEF_VALUE_COLUMNS + narrow_gauge_columns(cell, gauged);
        rect_take_left(&cell, 1 + layout->name_columns + 1);
        return cell;
    }
    cell.width -= gauged ? gauge_columns(cell, curves) : 0;
    rect_take_left(&cell, MARK_COLUMNS + NAME_COLUMNS + 1);
    cell.width -= curves * VALUE_COLUMNS + MARGIN;
    cell.width -= cell.width % 2 == 0; /* so that 0.5 has a column of its own */
    return cell;
}

static int knob_column(const Sliders *sliders, int curve, int block, int width)
{
    double value = sliders_curve(sliders, curve)->values[block];
    return (int)lround((CLAMP(value, sliders->low, sliders->high) - sliders->low) /
                       (sliders->high - sliders->low) * (width - 1));
}

static void draw_gauge(Pen *pen, const Gauge *gauge, int width)
{
    if (gauge->empty || !width)
        return;
    Style style = gauge->negative ? STYLE_BETA : STYLE_GOOD;
    int error_columns = gauge->has_errors ? ERROR_COLUMNS : 0, rest = width - error_columns;
    if (rest >= GAUGE_LABEL_COLUMNS) {
        pen_cell(pen, style, -GAUGE_LABEL_COLUMNS, "%s ", gauge->label.text);
        pen_bar(pen, style, rest - GAUGE_LABEL_COLUMNS, gauge->level, gauge->shadow);
    } else if (rest >= text_columns(gauge->label.text) + 1) {
        pen_cell(pen, style, -rest, "%s", gauge->label.text);
    } else {
        pen->x += rest;
    }
    if (error_columns)
        pen_cell(pen, STYLE_WARNING, -error_columns, "%s", gauge->error.text);
}

static int decimals(double value)
{
    return fabs(value) < 9.995 ? 2 : fabs(value) < 99.95;
}

/* Only the active curve, as a bar, which shows eighths of a column. */
static void draw_narrow_slider(const Sliders *sliders, const SliderLayout *layout, int block,
                               const Gauge *gauge)
{
    Style plain = gauge && gauge->empty ? STYLE_DIM : STYLE_PLAIN;
    bool current = block == sliders->cursor, marked = sliders->marked[block];
    double value = sliders_curve(sliders, sliders->active)->values[block];
    Pen pen = pen_at(layout->cells[block], 0);
    pen_cell(&pen, marked ? STYLE_WARNING : STYLE_BOLD, 1, "%s", marked ? "◆" : current ? "▸" : "");
    pen_put(&pen,
            current  ? STYLE_CURSOR
            : marked ? STYLE_WARNING
                     : plain,
            "%-*s", layout->name_columns, sliders->blocks.items[block].name);
    Rect track = slider_track(layout, block, 1, gauge != NULL);
    pen.x = track.x;
    pen_bar(&pen,
            marked               ? STYLE_WARNING
            : plain == STYLE_DIM ? plain
                                 : curve_style(sliders->active),
            track.width,
            (CLAMP(value, sliders->low, sliders->high) - sliders->low) / (sliders->high - sliders->low), 1);
    pen.x = track.x + track.width;
    pen_cell(&pen, current ? STYLE_BOLD : plain, -BRIEF_VALUE_COLUMNS, "%.*f", decimals(value), value);
    if (!gauge || gauge->empty)
        return;
    Style style = gauge->negative ? STYLE_BETA : STYLE_GOOD;
    if (gauge->has_errors)
        pen_cell(&pen, STYLE_WARNING, -BRIEF_LABEL_COLUMNS, "%s", gauge->error.text);
    else if (narrow_gauge_columns(layout->cells[block], true) > 1)
        pen_cell(&pen, style, -BRIEF_LABEL_COLUMNS, "%s", gauge->label.text);
    else
        pen_sparkline(&pen, style, 1, &gauge->level, 1);
}

static void draw_slider(const Sliders *sliders, const SliderLayout *layout, int block, int curves,
                        const Gauge *gauge)
{
    Rect cell = layout->cells[block];
    Style plain = gauge && gauge->empty ? STYLE_DIM : STYLE_PLAIN;
    bool current = block == sliders->cursor, marked = sliders->marked[block];
    Pen pen = pen_at(cell, 0);
    pen_cell(&pen, STYLE_BOLD, 1, "%s", current ? "▸" : "");
    pen_cell(&pen, STYLE_WARNING, 1, "%s", marked ? "◆" : "");
    pen_put(&pen,
            current  ? STYLE_CURSOR
            : marked ? STYLE_WARNING
                     : plain,
            "%-*s", NAME_COLUMNS, sliders->blocks.items[block].name);

    Rect track = slider_track(layout, block, curves, gauge != NULL);
    Style style = marked ? STYLE_WARNING : plain == STYLE_DIM ? plain : curve_style(sliders->active);
    int knob = knob_column(sliders, sliders->active, block, track.width), other = !sliders->active;
    pen.x = track.x;
    pen_repeat(&pen, style, "━", knob);
    pen_repeat(&pen, current ? STYLE_BOLD : style, "●", 1);
    pen_repeat(&pen, STYLE_DIM, "─", track.width - knob - 1);
    if (curves > 1 && knob_column(sliders, other, block, track.width) != knob) {
        Pen ghost = {pen.y, track.x + knob_column(sliders, other, block, track.width), pen.end, false};
        pen_repeat(&ghost, curve_style(other), "◇", 1);
    }
    for (int curve = 0; curve < curves; curve++) {
        double value = sliders_curve(sliders, curve)->values[block];
        pen_cell(&pen,
                 curve != sliders->active ? STYLE_DIM
                 : current                ? STYLE_BOLD
                                          : plain,
                 -VALUE_COLUMNS, "%.*f", decimals(value), value);
    }
    if (gauge)
        draw_gauge(&pen, gauge, gauge_columns(cell, curves));
}

void sliders_draw(const Sliders *sliders, const SliderLayout *layout, int curves, const Gauge *gauges)
{
    for (int block = 0; block < sliders->blocks.count; block++) {
        const Gauge *gauge = gauges ? &gauges[block] : NULL;
        if (layout->cells[block].height && layout->name_columns)
            draw_narrow_slider(sliders, layout, block, gauge);
        else if (layout->cells[block].height)
            draw_slider(sliders, layout, block, curves, gauge);
    }
}

/* Names the first block of each group: BASE, IN, M, OUT. */
static void draw_axis(Rect row, const Blocks *blocks, int bars, int pitch)
{
    Pen pen = pen_at(row, 0);
    const char *previous = "";
    for (int bar = 0; bar < bars; bar++) {
        const char *name = blocks->items[bar * blocks->count / bars].name;
        int stem = (int)block_stem_length(name), x = row.x + bar * pitch;
        bool starts_group = strncmp(name, previous, (size_t)stem) != 0;
        previous = name;
        if (!starts_group || (bar && x <= pen.x))
            continue;
        const char *next = bar + 1 < bars ? blocks->items[(bar + 1) * blocks->count / bars].name : name;
        pen.x = x;
        pen_put(&pen, STYLE_DIM, "%.*s", strncmp(name, next, (size_t)stem) ? (stem < pitch ? stem : 1) : stem,
                name);
    }
}

void curve_draw(Rect area, const Blocks *blocks, const double *values, double high, Style style,
                int highlight)
{
    double low = 0;
    for (int i = 0; i < blocks->count; i++) {
        low = MIN(low, values[i]);
        high = MAX(high, values[i]);
    }
    Rect scale = rect_take_left(&area, AXIS_COLUMNS), axis = rect_take_bottom(&area, 1);
    Pen top = pen_at(scale, 0), bottom = pen_at(scale, area.height - 1);
    pen_cell(&top, STYLE_DIM, -AXIS_COLUMNS, fabs(high) < 99.5 ? "%.2g " : "%.3g ", high);
    pen_cell(&bottom, STYLE_DIM, -AXIS_COLUMNS, "%.2g ", low);

    int bars = CLAMP(area.width, 1, blocks->count), pitch = CLAMP(area.width / bars, 1, 6);
    for (int bar = 0; bar < bars; bar++) {
        int block = bar * blocks->count / bars;
        Rect column = {area.x + bar * pitch, area.y, MAX(pitch - 1, 1), area.height};
        draw_bar(column, block == highlight ? STYLE_BOLD : style,
                 (values[block] / 2 - low / 2) / (high / 2 - low / 2));
    }
    draw_axis(axis, blocks, bars, pitch);
}
