#include "ui/merge/preview.h"

#include "ui/app.h"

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
        preview->surveyor = NULL;
        preview->settled = false;
    }
    preview->look_again = false;
    if (complete && !preview->surveyor &&
        (preview->surveyor = surveyor_new(sizeof(Surveyor), paths, inputs, &composer->settings)))
        chore_start(&app->chores, &preview->surveyor->chore);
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
    preview->known = survey && (survey->exact || survey->sampled) &&
                     survey->blocks.count == sliders->blocks.count && preview_mix(composer, &mix, &ignored);
    if (!preview->known)
        return;
    /* Much is worked out on the sample, so only the blocks that moved are done again. */
    bool settled = survey->exact && survey->sampled;
    preview->total = (Forecast){0};
    for (int i = 0; i < survey->blocks.count; i++) {
        if (!preview->settled || !mix_same_in_block(&mix, &preview->mix, i))
            preview->blocks[i] = forecast_block(survey, &mix, i);
        forecast_add(&preview->total, &preview->blocks[i]);
    }
    preview->unaligned = settings_integer(&composer->settings, "rebasin") > 0;
    preview->mix = mix;
    preview->settled = settled;
}
