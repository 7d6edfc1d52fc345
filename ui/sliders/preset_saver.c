/* Saves the sliders as a preset. The write is a task, since its fsync may wait behind a job's. */
#include "ui/sliders/internal.h"

#include "base/text.h"
#include "ui/core/app.h"
#include "ui/widgets/dialogs.h"
#include "weights/presets.h"

typedef struct {
    Task task;
    Preset preset;
} PresetSaver;

static bool write_preset(Task *task, Error *error)
{
    return presets_save(&((PresetSaver *)task)->preset, NULL, error);
}

/* The curve counts as saved only once it is on the disk. */
static void report(Task *task)
{
    const PresetSaver *saver = (PresetSaver *)task;
    App *app = task->app;
    if (saver->task.ok)
        sliders_set_origin(&((SliderPanel *)task->owner)->sliders, saver->preset.name);
    if (saver->task.ok)
        app_say(app, STYLE_GOOD, "saved the preset %s", saver->preset.name);
    else
        app_say(app, STYLE_BAD, "%s was not saved: %s", saver->preset.name, saver->task.error.message);
    task_drop(task);
    app->touched = true;
}

static const TaskType saver_type = {.run = write_preset, .done = report, .outlives_wait = true};

static void start_saving(SliderPanel *self)
{
    PresetSaver *saver = task_new(&saver_type, sizeof *saver, &self->panel);
    saver->preset = self->to_save;
    app_say(self->panel.app, STYLE_DIM, "saving %s…", self->to_save.name);
    task_await(&saver->task, "the presets");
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
    if (task_find(panel->app, &saver_type))
        return fail(error, "the last preset is still being saved; try again in a moment");
    if (!preset_set_name(&self->to_save, name, error))
        return false;
    presets_load(&presets);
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
