/* LoRAs that are typed, as a path or a prompt's tags. A merge or a mix keeps that text among its options. A
 * step of LoRAs finds the files at once, so that each gets its sliders. */
#include "ui/screens/merge/internal.h"

#include "base/memory.h"
#include "base/path.h"
#include "lora/tag.h"
#include "recipe/lora_tags.h"
#include "ui/widgets/dialogs.h"
#include "ui/widgets/editor.h"
#include "weights/weights.h"

#include <stdlib.h>

typedef struct {
    Task task;
    Settings settings; /* of a `lora apply` of the typed text */
    Blocks blocks;
    BlockMap map;
    Lines paths, warnings;
    KnownModels known;
    SchemeWeights *weights;
} TagTask;

static bool read_tags(Task *task, Error *error)
{
    TagTask *self = (TagTask *)task;
    Settings *settings = &self->settings;
    if (!expand_lora_tags(&apply_operation, settings, settings->operands.items[0], &self->warnings, error))
        return false;
    Presets presets;
    presets_load(&presets);
    WeightContext context = {.blocks = &self->blocks, .presets = &presets, .use = USE_LORA};
    self->weights = xcalloc(settings->operands.count, sizeof *self->weights);
    bool ok = true;
    for (size_t i = 0; ok && i + 1 < settings->operands.count; i++) {
        const KnownModel *lora = known_models_read(&self->known, settings->operands.items[i + 1], error);
        ok = lora &&
             block_map_parse(&self->map, settings_nth(settings, "blocks", i), &context, &self->weights[i],
                             error) &&
             (self->weights[i].scheme == self->blocks.scheme ||
              fail(error, "its weights are for the blocks that B changes to; press that first"));
        if (ok)
            lines_add(&self->paths, "%s", lora->path);
    }
    presets_free(&presets);
    return ok;
}

static void add_tagged(Task *task)
{
    TagTask *self = (TagTask *)task;
    StepEditor *editor = &task->app->steps;
    Error error;
    step_editor_learn(editor, &self->known);
    bool ok = step_editor_put(editor, PLACE_B, &self->paths, &error);
    EditedStep *step = step_editor_selected(editor);
    for (size_t i = 0; ok && i < self->paths.count; i++) {
        size_t place = (size_t)step->active + i;
        step_set_curve(step, (int)place, &self->blocks, self->weights[i].values, "", false);
        for (const char *const *name = LIST("strength", "text-strength"); ok && *name; name++) {
            const char *value = settings_nth(&self->settings, *name, i);
            ok = !value || settings_set_nth(&step->settings, *name, place, value, &error);
        }
    }
    if (!ok)
        app_complain(task->app, &error);
    else if (self->warnings.count)
        app_say(task->app, STYLE_WARNING, "%s", self->warnings.items[0]);
}

static void free_tags(Task *task)
{
    TagTask *self = (TagTask *)task;
    settings_free(&self->settings);
    lines_free(&self->paths);
    lines_free(&self->warnings);
    known_models_free(&self->known);
    free(self->weights);
}

static void await_tags(Panel *panel, const char *text)
{
    static const TaskType type = {.run = read_tags, .done = add_tagged, .destroy = free_tags};
    const StepEditor *editor = &panel->app->steps;
    const KnownModel *first = step_first_model(&editor->list, editor->list.selected, &editor->known);
    TagTask *self = task_new(&type, sizeof *self, panel);
    self->blocks = ((SliderPanel *)panel)->sliders.blocks;
    self->map = ((SliderPanel *)panel)->sliders.map;
    self->settings.tables = apply_operation.tables;
    settings_add_operand(&self->settings, first ? first->path : "."); /* names are sought beside it */
    settings_add_operand(&self->settings, text);
    task_await(&self->task, "the LoRAs");
}

static bool check_tags(const char *text, Error *error)
{
    char *copy = xstrdup(text), *rest = copy;
    bool ok = true;
    while (ok && (rest = tag_find(rest)))
        ok = tag_parse(&rest, &(Tag){0}, error);
    free(copy);
    return ok;
}

static bool accept_loras(Panel *panel, int unused, const char *text, Error *error)
{
    (void)unused;
    Settings *settings = &((RecipeScreen *)panel)->settings;
    char *value = tag_find(text) ? xstrdup(text) : path_expand_home(text);
    bool ok = check_tags(text, error) &&
              (!*text || tag_find(text) || path_exists(value) ||
               fail(error, "%.200s is neither a file nor a tag such as <lora:NAME:0.7>", text));
    if (ok && step_kind(merge_selected(panel)) != STEP_LORAS) {
        stack_unset(settings);
        ok = !*text || settings_set(settings, "lora", value, error);
    } else if (ok && *text) {
        await_tags(panel, value);
    }
    free(value);
    return ok;
}

static void append_tag(const Settings *settings, size_t index, char *text, size_t size)
{
    const char *lora = settings_nth(settings, "lora", index),
               *blocks = settings_nth(settings, "blocks", index);
    const char *text_strength = settings_nth_or_default(settings, "text-strength", index);
    bool differs = parse_number(text_strength, &(double){0});
    if (tag_find(lora))
        append(text, size, "%s%s", index ? " " : "", lora);
    else
        append(text, size, "%s<lora:%s:%s%s%s%s%s>", index ? " " : "", lora, differs ? text_strength : "",
               differs ? ":" : "", settings_nth_or_default(settings, "strength", index),
               blocks ? ":lbw=" : "", blocks ? blocks : "");
}

void merge_ask_for_loras(Panel *panel, int unused)
{
    (void)unused;
    const Settings *settings = &((RecipeScreen *)panel)->settings;
    char text[sizeof((Editor){0}).text] = "", note[256] = "";
    for (size_t i = 0; i < settings_count(settings, "lora"); i++)
        append_tag(settings, i, text, sizeof text);
    append(
        note, sizeof note,
        "A path, or tags as in a prompt: <lora:NAME:0.7> <lora:NAME:1:lbw=MIDD>. Names are sought beside A "
        "and in the model folders. %s",
        step_kind(merge_selected(panel)) == STEP_LORAS
            ? "They join this step's LoRAs."
            : "Empty for none. For sliders, add them as a step with n instead.");
    prompt_open(
        panel,
        &(Question){.label = "LoRAs:", .text = text, .path = true, .accept = accept_loras, .note = note});
}
