/* Draws sliders and curves. */
#pragma once

#include "ui/draw.h"
#include "ui/slider_layout.h"
#include "ui/sliders.h"

const char *curve_symbol(int curve);
Style curve_style(int curve);

/* The part of a slider's cell that is its track, where `curves` values are shown. */
Rect slider_track(Rect cell, int curves);

void sliders_draw(const Sliders *sliders, const SliderLayout *layout, int curves);

/* A bar for each block, with the blocks' names below. `highlight` may be NO_BLOCK. */
void curve_draw(Rect area, const Blocks *blocks, const double *values, Style style, int highlight);
