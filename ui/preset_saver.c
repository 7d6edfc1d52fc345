#include "ui/preset_saver.h"

#include "base/text.h"
#include "model/presets.h"
#include "ui/app.h"
#include "ui/dialogs.h"

typedef struct PresetSaver {
    Chore chore;
    Preset preset;
    SliderPanel *owner; /* NULL once it has closed */
    unsigned version;   /* of its sliders, when the preset was taken from them */
    int curve;
} PresetSaver;

static bool write_preset(Chore *chore, Error *error)
{
    return presets_save(&((PresetSaver *)chore)->preset, NULL, error);
}

static void start_saving(SliderPanel *self)
{
    App *app = self->panel.app;
    if (!(app->saver = app_allocate(app, sizeof *app->saver)))
        return;
    *app->saver = (PresetSaver){
        {.run = write_preset}, self->to_save, self, self->sliders.version, self->sliders.active};
    app_say(app, STYLE_DIM, "saving %s…", self->to_save.name);
    chore_start(&app->chores, &app->saver->chore);
}

/* The curve counts as saved only once it is on the disk, and only if it is still what was saved. */
void preset_saver_update(App *app)
{
    PresetSaver *saver = app->saver;
    if (!saver || !chore_is_over(&saver->chore))
        return;
    Sliders *sliders = saver->owner ? &saver->owner->sliders : NULL;
    if (saver->chore.ok && sliders && saver->version == sliders->version && saver->curve == sliders->active)
        sliders_set_origin(sliders, saver->preset.name);
    if (saver->chore.ok)
        app_say(app, STYLE_GOOD, "saved the preset %s", saver->preset.name);
    else
        app_say(app, STYLE_BAD, "%s was not saved: %s", saver->preset.name, saver->chore.error.message);
    chore_drop(&saver->chore);
    app->saver = NULL;
    app->touched = true;
}

void preset_saver_forget(Panel *panel)
{
    PresetSaver *saver = panel->app->saver;
    if (saver && saver->owner == (SliderPanel *)panel)
        saver->owner = NULL;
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
    if (panel->app->saver)
        return fail(error, "the last preset is still being saved; try again in a moment");
    if (!preset_set_name(&self->to_save, name, error) || !presets_load(&presets, error))
        return false;
    preset_set_weights(&self->to_save, &self->sliders.blocks,
                       sliders_curve(&self->sliders, self->sliders.active)->values);
    const Preset *namesake = presets_find(&presets, name);
    bool taken = namesake && !preset_equal(namesake, &self->to_save);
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
