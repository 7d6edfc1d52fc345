/* What the files of the slider panel share. */
#pragma once

#include "ui/sliders/panel.h"

/* view.c */

/* The part of a slider's cell that is its track, where `curves` values are shown. */
Rect slider_track(const SliderLayout *layout, int block, int curves, bool gauged);

/* `gauges` is one for each block, or NULL. */
void sliders_draw(const Sliders *sliders, const SliderLayout *layout, int curves, const Gauge *gauges);

/* preset_picker.c */
void preset_picker_open(SliderPanel *owner);

/* preset_saver.c: asks for a name, and saves the active curve. */
void preset_saver_ask(SliderPanel *self);
