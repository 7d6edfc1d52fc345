/* Sliders that answer to keys and the mouse. A screen with block weights starts with one of these. */
#pragma once

#include "ui/errand.h"
#include "ui/list.h"
#include "ui/slider_view.h"

typedef struct {
    Errand errand;
    Preset preset;
    bool ok;
    Error error;
} PresetSaver;

typedef struct {
    Panel panel;
    Sliders sliders;
    SliderLayout layout; /* as last drawn */
    WeightUse use;
    int curves; /* how many are in use */
    bool dragging, drag_made_step;
    PresetSaver saver;
} SliderPanel;

extern const Binding slider_keys[];

void slider_panel_mouse(Panel *panel, Mouse mouse);

/* The sliders, with a rule above and one below that describes the cursor's block. */
void slider_panel_draw(SliderPanel *self, Rect area);

/* preset_picker.c */
void preset_picker_open(SliderPanel *owner);

/* preset_saver.c. A screen collects in its update. */
void preset_saver_ask(SliderPanel *self);
void preset_saver_collect(SliderPanel *self);

/* Waits for a save. Unless the user chose to quit, unsaved curves become the presets recovered_alpha and
 * recovered_beta. */
void preset_saver_finish(SliderPanel *self);
