/* Saving the sliders as a preset. The write is a chore, since its fsync may wait behind a job's. */
#pragma once

#include "ui/slider_panel.h"

void preset_saver_ask(SliderPanel *self);

/* Before every frame. */
void preset_saver_update(App *app);

/* For sliders that close before the write ends. Its outcome is still told. */
void preset_saver_forget(Panel *panel);
