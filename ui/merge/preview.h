/* What the merge on the screen would give, kept up with the picks and the sliders. */
#pragma once

#include "ops/survey/forecast.h"
#include "ui/composer.h"
#include "ui/surveyor.h"

/* A zeroed Preview is empty. */
typedef struct {
    Surveyor *surveyor;            /* NULL while a model is missing */
    struct Forecaster *forecaster; /* on its survey */
    unsigned sliders_seen;
    bool look_again; /* the files may have changed */
    bool known;      /* what follows is of the present models, and of the sliders or their last few moves */
    bool exact;      /* and of all their weights */
    bool unaligned;  /* the merge would reorder units first, which the figures cannot foresee */
    Mix mix;
    Forecast blocks[MAX_BLOCKS], total;
} Preview;

/* The paths of the first `count` picks, or false if one is missing. */
bool preview_paths(const App *app, int count, const char *paths[MAX_TERMS]);

/* The merge that the sliders and options describe. */
bool preview_mix(const Composer *composer, Mix *mix, Error *error);

void preview_update(Preview *preview, const Composer *composer, int inputs);

/* preview_view.c */
void preview_fill_gauges(const Preview *preview, const Sliders *sliders, SliderExtras *extras);
void preview_draw_result(const Preview *preview, Rect row);

/* How far each block would move from A. */
void preview_draw_chart(const Preview *preview, const Sliders *sliders, Rect area);
