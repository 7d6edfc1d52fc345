#include "ui/merge/preview.h"

#include "base/thread.h"
#include "ui/app.h"

#include <string.h>

#define REDO_SECONDS 0.1

/* A forecast that comes this fast is waited for, so that the figures move in the slider's frame. */
enum {
    QUICK_MILLISECONDS = 20
};

typedef struct Forecaster {
    Chore chore;
    Mix mix;
    bool fresh[MAX_BLOCKS]; /* the blocks whose forecasts hold for that mix */
    Forecast blocks[MAX_BLOCKS];
    bool settled; /* it began on a survey that was over */
    bool exact;   /* or that had its exact sums */
    bool taken;
    double started_at;
} Forecaster;

bool preview_paths(const App *app, int count, const char *paths[MAX_TERMS])
{
    bool complete = true;
    for (int i = 0; i < count; i++)
        complete &= (paths[i] = app->picks.slots[i].path) != NULL;
    return complete;
}

bool preview_mix(const Composer *composer, Mix *mix, Error *error)
{
    const Sliders *sliders = &composer->base.sliders;
    return mix_init(mix, &composer->settings, &sliders->blocks, sliders_curve(sliders, CURVE_ALPHA)->values,
                    sliders_curve(sliders, CURVE_BETA)->values, error);
}

static void follow_picks(Preview *preview, const Composer *composer, int inputs)
{
    App *app = composer->base.panel.app;
    const char *paths[MAX_TERMS];
    bool complete = preview_paths(app, inputs, paths);
    DeviceChoice device = {0};
    Error ignored;
    device_parse(settings_text(&composer->settings, "device"), &device, &ignored);
    const Surveyor *present = preview->surveyor;
    bool failed = present && chore_is_over(&present->chore) && !present->chore.ok;
    if (present && (!complete || !surveyor_is_current(present, paths, inputs, preview->look_again) ||
                    (failed && device.kind != present->device.kind))) {
        chore_drop(&preview->surveyor->chore);
        chore_drop((Chore *)preview->forecaster);
        *preview = (Preview){.sliders_seen = preview->sliders_seen};
    }
    preview->look_again = false;
    if (complete && !preview->surveyor &&
        (preview->surveyor = surveyor_new(sizeof(Surveyor), paths, inputs, &composer->settings)))
        chore_start(&app->chores, &preview->surveyor->chore);
}

static bool forecast(Chore *chore, Error *error)
{
    Forecaster *self = (Forecaster *)chore;
    const Survey *survey = &((Surveyor *)chore->source)->survey;
    for (int i = 0; i < survey->blocks.count && progress_check(&chore->progress, error); i++)
        if (!self->fresh[i])
            self->blocks[i] = forecast_block(survey, &self->mix, i);
    return true;
}

static void take_forecast(Preview *preview)
{
    Forecaster *forecaster = preview->forecaster;
    if (!forecaster || forecaster->taken || !chore_is_over(&forecaster->chore))
        return;
    forecaster->taken = preview->known = true;
    preview->exact = forecaster->exact;
    preview->mix = forecaster->mix;
    memcpy(preview->blocks, forecaster->blocks, sizeof preview->blocks);
    preview->total = (Forecast){0};
    for (int i = 0; i < preview->surveyor->survey.blocks.count; i++)
        forecast_add(&preview->total, &preview->blocks[i]);
}

/* Much is worked out on the sample, so only the blocks that moved are done again. */
static void start_forecast(Preview *preview, App *app, const Mix *mix)
{
    Surveyor *surveyor = preview->surveyor;
    if (!preview->forecaster && !(preview->forecaster = app_allocate(app, sizeof(Forecaster))))
        return;
    Forecaster *self = preview->forecaster;
    bool settled = chore_is_over(&surveyor->chore), moved = !preview->known || settled != self->settled;
    for (int i = 0; i < surveyor->survey.blocks.count; i++) {
        bool same = preview->known && mix_same_in_block(mix, &self->mix, i);
        self->fresh[i] = same && self->settled;
        moved |= !same;
    }
    if (!moved && (settled || clock_seconds() < self->started_at + REDO_SECONDS))
        return;
    self->chore.run = forecast;
    self->chore.source = &surveyor->chore;
    self->mix = *mix;
    self->settled = settled;
    self->exact = surveyor->survey.exact;
    self->taken = false;
    self->started_at = clock_seconds();
    chore_start(&app->chores, &self->chore);
    chore_wait(&self->chore, moved ? QUICK_MILLISECONDS : 0);
}

void preview_update(Preview *preview, const Composer *composer, int inputs)
{
    const Sliders *sliders = &composer->base.sliders;
    preview->look_again |= preview->sliders_seen != sliders->version;
    preview->sliders_seen = sliders->version;
    follow_picks(preview, composer, inputs);
    const Survey *survey = preview->surveyor && preview->surveyor->opened ? &preview->surveyor->survey : NULL;
    Mix mix;
    Error ignored;
    take_forecast(preview);
    if (!survey || !(survey->exact || survey->sampled) || survey->blocks.count != sliders->blocks.count ||
        !preview_mix(composer, &mix, &ignored))
        preview->known = false;
    else if (!preview->forecaster || chore_is_over(&preview->forecaster->chore)) {
        start_forecast(preview, composer->base.panel.app, &mix);
        take_forecast(preview);
    }
    preview->unaligned = settings_integer(&composer->settings, "rebasin") > 0;
}
