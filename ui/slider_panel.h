/* Sliders that answer to keys and the mouse. A screen with block weights starts with one of these. */
#pragma once

#include "ui/list.h"
#include "ui/slider_view.h"

typedef struct {
    Panel panel;
    Sliders sliders;
    SliderLayout layout; /* as last drawn */
    WeightUse use;
    int curves; /* how many are in use */
    bool dragging, drag_made_step;
    Preset to_save; /* while asking whether to replace its namesake */
} SliderPanel;

extern const Binding slider_keys[];

void slider_panel_mouse(Panel *panel, Mouse mouse);

/* The sliders, with a rule above and one below that describes the cursor's block. */
void slider_panel_draw(SliderPanel *self, Rect area);

/* preset_picker.c */
void preset_picker_open(SliderPanel *owner);
