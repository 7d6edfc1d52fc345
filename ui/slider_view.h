/* Draws sliders and curves. */
#pragma once

#include "base/text.h"
#include "ui/draw.h"
#include "ui/slider_layout.h"
#include "ui/sliders.h"

const char *curve_symbol(const Sliders *sliders, int curve);
Style curve_style(int curve);

/* A bar beside a slider, over a shadow. Both lengths are between 0 and 1. */
typedef struct {
    double level, shadow;
    Label label;
    bool negative;
    bool empty; /* the slider has nothing to act on */
} Gauge;

/* The part of a slider's cell that is its track, where `curves` values are shown. */
Rect slider_track(Rect cell, int curves, bool gauged);

/* `gauges` is one for each block, or NULL. */
void sliders_draw(const Sliders *sliders, const SliderLayout *layout, int curves, const Gauge *gauges);

/* A bar for each block, with the blocks' names below. The scale spans at least 0 to `high`.
 * `highlight` may be NO_BLOCK. */
void curve_draw(Rect area, const Blocks *blocks, const double *values, double high, Style style,
                int highlight);
