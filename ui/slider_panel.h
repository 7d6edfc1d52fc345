/* Sliders that answer to keys and the mouse. A screen with block weights starts with one of these. */
#pragma once

#include "ui/list.h"
#include "ui/slider_view.h"

typedef struct {
    Panel panel;
    Sliders sliders;
    SliderLayout layout; /* as last drawn */
    int curves;          /* how many are in use */
    bool gauged;         /* as last drawn */
    bool dragging, drag_made_step;
    Preset to_save; /* while the user is asked whether to replace its namesake */
} SliderPanel;

extern const Binding slider_keys[];

void slider_panel_mouse(Panel *panel, Mouse mouse);

/* What a screen adds to its sliders. */
typedef struct {
    Gauge gauges[MAX_BLOCKS];
    char legend[160]; /* in the rule above */
    char facts[96];   /* of the cursor's block */
} SliderExtras;

/* The sliders, with a rule above and one below that describes the cursor's block. `extras` may be NULL. */
void slider_panel_draw(SliderPanel *self, Rect area, const SliderExtras *extras);

/* preset_picker.c */
void preset_picker_open(SliderPanel *owner);
