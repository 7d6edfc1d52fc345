/* Saving the sliders as a preset. The write is an errand, since its fsync may wait behind a job's. */
#include "base/text.h"
#include "model/presets.h"
#include "ui/app.h"
#include "ui/dialogs.h"
#include "ui/slider_panel.h"

static void write_preset(void *data)
{
    PresetSaver *saver = data;
    saver->ok = presets_save(&saver->preset, NULL, &saver->error);
}

static void start_saving(SliderPanel *self)
{
    self->saver.version = self->sliders.version;
    self->saver.curve = self->sliders.active;
    app_say(self->panel.app, STYLE_DIM, "saving %s…", self->saver.preset.name);
    errand_start(&self->saver.errand, write_preset, &self->saver, self->panel.app->wake_fd);
}

/* The curve counts as saved only once it is on the disk, and only if it is still what was saved. */
static bool collect(SliderPanel *self, int milliseconds)
{
    const PresetSaver *saver = &self->saver;
    if (!errand_collect(&self->saver.errand, milliseconds))
        return false;
    if (saver->ok && saver->version == self->sliders.version && saver->curve == self->sliders.active)
        sliders_set_origin(&self->sliders, saver->preset.name);
    return true;
}

void preset_saver_collect(SliderPanel *self)
{
    if (!collect(self, 0))
        return;
    if (self->saver.ok)
        app_say(self->panel.app, STYLE_GOOD, "saved the preset %s", self->saver.preset.name);
    else
        app_say(self->panel.app, STYLE_BAD, "%s was not saved: %s", self->saver.preset.name,
                self->saver.error.message);
}

void preset_saver_finish(SliderPanel *self)
{
    collect(self, -1);
}

static void choose_whether_to_replace(Panel *panel, int item)
{
    if (item == 0)
        start_saving((SliderPanel *)panel);
}

static bool accept_name(Panel *panel, int unused, const char *name, Error *error)
{
    (void)unused;
    SliderPanel *self = (SliderPanel *)panel;
    Presets presets;
    if (self->saver.errand.busy)
        return fail(error, "the last preset is still being saved; try again in a moment");
    if (!preset_set_name(&self->saver.preset, name, error) || !presets_load(&presets, error))
        return false;
    preset_set_weights(&self->saver.preset, &self->sliders.blocks,
                       sliders_curve(&self->sliders, self->sliders.active)->values);
    const Preset *namesake = presets_find(&presets, name);
    bool taken = namesake && !preset_equal(namesake, &self->saver.preset);
    if (taken) {
        Menu menu = {.title = "Save preset",
                     .items = {{.label = "Replace", .detail = "save these weights under that name"},
                               {.label = "Keep", .detail = "save nothing"}},
                     .count = 2,
                     .choose = choose_whether_to_replace};
        append(menu.text, sizeof menu.text,
               namesake->built_in ? "%s is built in; yours would hide it." : "You have a preset named %s.",
               namesake->name);
        menu_open(panel, &menu);
    } else {
        start_saving(self);
    }
    presets_free(&presets);
    return true;
}

void preset_saver_ask(SliderPanel *self)
{
    prompt_open(&self->panel,
                &(Question){.label = "save as preset:", .hint = "a name", .accept = accept_name});
}
