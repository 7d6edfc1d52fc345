/* The state of Merge and of LoRA as the session's file holds it, and the way back. */
#include "ui/internal.h"

#include "base/memory.h"
#include "base/path.h"
#include "base/text.h"
#include "lora/tag.h"
#include "ui/screens/common/recipe_screen.h"
#include "ui/screens/lora/screen.h"

#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Replacing files and running commands are decided afresh in each session. */
static bool is_kept(const Setting *setting, const Settings *defaults)
{
    const char *name = setting->option->name, *usual = settings_nth(defaults, name, 0);
    return (setting->option->flags & OPTION_STORED || equals_any(name, LIST("output", "sweep"))) &&
           !(usual && strcmp(usual, setting->text) == 0);
}

/* Appends the tags, with the folder before each name that is a relative path. */
static void anchor_tags(const char *text, const char *folder, FILE *out)
{
    for (const char *tag; (tag = tag_find(text));) {
        const char *name = strchr(tag, ':') + 1;
        name += strspn(name, " ");
        char path[PATH_MAX] = "";
        append(path, sizeof path, "%.*s", (int)strcspn(name, ":<>"), name);
        fwrite(text, 1, (size_t)(name - text), out);
        if (*path != '/' && !strpbrk(folder, ":<>") && path_exists(trim(path)) && !path_is_folder(path))
            fprintf(out, "%s/", folder);
        text = name;
    }
    fputs(text, out);
}

/* The next session may start in another folder. */
static cJSON *value_to_json(const Setting *setting, size_t earlier_steps)
{
    const char *text = setting->text;
    char folder[PATH_MAX], *anchored = NULL;
    if (setting->option->type != OPTION_MODEL || option_find_choice(setting->option, text) || *text == '/' ||
        !*text || step_is_referenced(text, earlier_steps, &(size_t){0}) || !getcwd(folder, sizeof folder))
        return json_from_path(text);
    size_t size;
    FILE *out = must_have(open_memstream(&anchored, &size));
    if (tag_find(text))
        anchor_tags(text, folder, out);
    else
        fprintf(out, "%s/%s", folder, text);
    if (fclose(out) != 0)
        out_of_memory();
    cJSON *json = json_from_path(must_have(anchored));
    free(anchored);
    return json;
}

static cJSON *options_to_json(const Settings *settings, const Settings *defaults, size_t earlier_steps)
{
    cJSON *options = cJSON_CreateArray();
    for (const Setting *setting = settings->items; setting < settings->items + settings->count; setting++) {
        if (!is_kept(setting, defaults))
            continue;
        cJSON *pair = cJSON_CreateArray();
        cJSON_AddItemToArray(pair, cJSON_CreateString(setting->option->name));
        cJSON_AddItemToArray(pair, value_to_json(setting, earlier_steps));
        cJSON_AddItemToArray(options, pair);
    }
    return options;
}

static cJSON *curve_to_json(const Blocks *blocks, const double *values, const char *origin, bool edited)
{
    cJSON *json = cJSON_CreateObject();
    cJSON_AddItemToObject(json, "preset", json_from_path(origin));
    cJSON_AddBoolToObject(json, "edited", edited);
    cJSON_AddItemToObject(json, "weights", recipe_weights_to_json(blocks, values));
    return json;
}

static cJSON *step_to_json(const StepEditor *editor, size_t index, uint64_t hash)
{
    const EditedStep *step = &editor->list.items[index];
    cJSON *json = cJSON_CreateObject();
    cJSON_AddStringToObject(json, "operation", step->operation->name);
    cJSON *inputs = cJSON_AddArrayToObject(json, "inputs");
    for (size_t i = 0; i < step->settings.operands.count; i++) {
        const char *input = step->settings.operands.items[i];
        cJSON_AddItemToArray(inputs, json_from_path(*input ? input : NULL));
    }
    cJSON_AddItemToObject(json, "options", options_to_json(&step->settings, &(Settings){0}, index));
    Blocks blocks;
    step_blocks(&editor->list, index, &editor->known, &blocks);
    cJSON *curves = cJSON_AddArrayToObject(json, "curves");
    for (int curve = 0; curve < step_count_curves(step); curve++) {
        double values[MAX_BLOCKS];
        const StoredCurve *stored = step_get_curve(step, curve, &blocks, values);
        cJSON_AddItemToArray(
            curves, curve_to_json(&blocks, values, stored ? stored->origin : "", stored && stored->edited));
    }
    const WrittenFile *written = step_stands_for(step, hash);
    if (written) {
        cJSON *file = cJSON_AddObjectToObject(json, "written");
        cJSON_AddItemToObject(file, "name", json_from_path(written->name));
        json_add_number(file, "size", (double)written->size);
        cJSON_AddStringToObject(file, "fingerprint", written->fingerprint.text);
        cJSON_AddStringToObject(file, "sample", written->fingerprint.sample);
    }
    return json;
}

cJSON *session_merge_to_json(const App *app)
{
    const StepList *list = &app->steps.list;
    uint64_t hashes[MAX_STEPS];
    step_list_hash(list, hashes);
    cJSON *json = cJSON_CreateObject(), *steps = cJSON_AddArrayToObject(json, "steps");
    for (size_t i = 0; i < list->count; i++)
        cJSON_AddItemToArray(steps, step_to_json(&app->steps, i, hashes[i]));
    json_add_number(json, "selected", (double)list->selected + 1);
    cJSON_AddItemToObject(json, "options", options_to_json(&list->job, &app->preferences.defaults, 0));
    return json;
}

cJSON *session_lora_to_json(const App *app)
{
    const RecipeScreen *screen = (RecipeScreen *)app->screens[SCREEN_LORA];
    const Sliders *sliders = &screen->base.sliders;
    const Curve *curve = sliders_curve(sliders, 0);
    cJSON *json = cJSON_CreateObject();
    cJSON_AddItemToArray(cJSON_AddArrayToObject(json, "inputs"), json_from_path(lora_screen_path(app)));
    cJSON_AddItemToObject(json, "options", options_to_json(&screen->settings, &app->preferences.defaults, 0));
    cJSON_AddItemToArray(cJSON_AddArrayToObject(json, "curves"),
                         curve_to_json(&sliders->blocks, curve->values, curve->origin, curve->edited));
    return json;
}

void session_read_options(Settings *settings, const cJSON *options, Lines *problems)
{
    const cJSON *pair;
    cJSON_ArrayForEach(pair, options)
    {
        const char *name = cJSON_GetStringValue(cJSON_GetArrayItem(pair, 0));
        const Option *option = name ? option_find(settings->tables, name) : NULL;
        char *text = option ? json_to_path(cJSON_GetArrayItem(pair, 1)) : NULL;
        Error error;
        if (name && !option)
            lines_add(problems, "the option %.40s, which this version does not have", name);
        else if (text && is_kept(&(Setting){option, text}, &(Settings){0}) &&
                 !settings_set(settings, name, text, &error))
            lines_add(problems, "%s: %s", name, error.message);
        free(text);
    }
}

static void read_text(const cJSON *json, char *text, size_t size)
{
    char *stored = json_to_path(json);
    snprintf(text, size, "%s", stored ? stored : "");
    free(stored);
}

bool session_read_curve(const cJSON *json, Blocks *blocks, Curve *curve)
{
    const cJSON *weights = json_get(json, "weights");
    if (!cJSON_IsObject(weights) || !weights->child || cJSON_GetArraySize(weights) > MAX_BLOCKS)
        return false;
    *blocks = (Blocks){0};
    *curve = (Curve){.edited = cJSON_IsTrue(json_get(json, "edited"))};
    for (const cJSON *item = weights->child; item; item = item->next, blocks->count++) {
        append(blocks->items[blocks->count].name, sizeof blocks->items->name, "%s", item->string);
        if (!isfinite(curve->values[blocks->count] = cJSON_GetNumberValue(item)))
            return false;
    }
    read_text(json_get(json, "preset"), curve->origin, sizeof curve->origin);
    return true;
}

static void read_inputs(EditedStep *step, size_t earlier_steps, const cJSON *json)
{
    Lines inputs = {0};
    const cJSON *input;
    cJSON_ArrayForEach(input, json)
    {
        char *path = json_to_path(input);
        bool is_file = path && *path && !step_is_referenced(path, earlier_steps, &(size_t){0});
        char *absolute = is_file && *path != '/' ? path_absolute(path) : NULL;
        lines_add(&inputs, "%s", absolute ? absolute : path ? path : "");
        free(absolute);
        free(path);
    }
    step_set_inputs(step, &inputs);
    lines_free(&inputs);
}

static void read_step(StepList *list, const Operation *operation, const cJSON *json, Lines *problems)
{
    EditedStep *step = step_list_add(list, operation, list->count);
    read_inputs(step, list->count - 1, json_get(json, "inputs"));
    session_read_options(&step->settings, json_get(json, "options"), problems);
    for (int i = 0; i < step_count_curves(step); i++) {
        Blocks blocks;
        Curve curve;
        if (session_read_curve(cJSON_GetArrayItem(json_get(json, "curves"), i), &blocks, &curve))
            step_set_curve(step, i, &blocks, curve.values, curve.origin, curve.edited);
    }
    const cJSON *file = json_get(json, "written");
    WrittenFile *written = &step->written;
    double size = cJSON_GetNumberValue(json_get(file, "size"));
    written->size = size >= 0 && size < 0x1p62 ? (uint64_t)size : 0;
    read_text(json_get(file, "name"), written->name, sizeof written->name);
    read_text(json_get(file, "fingerprint"), written->fingerprint.text, sizeof written->fingerprint.text);
    read_text(json_get(file, "sample"), written->fingerprint.sample, sizeof written->fingerprint.sample);
}

/* Version 1 has one merge in place of the list of steps, with the job's options among its own. */
void session_read_steps(StepList *list, const cJSON *json, const Preferences *preferences, Lines *problems)
{
    *list = step_list_empty();
    preferences_apply(preferences, &list->job, &(Error){0});
    const cJSON *steps = json_get(json, "steps"), *step;
    if (!steps) {
        read_step(list, &merge_operation, json, problems);
        step_list_hand_over(list);
        return;
    }
    cJSON_ArrayForEach(step, steps)
    {
        const char *name = cJSON_GetStringValue(json_get(step, "operation"));
        const Operation *operation = name ? operation_find(name) : NULL;
        if (!operation || !operation->min_operands || list->count == MAX_STEPS) {
            lines_add(problems, "the steps from %zu on, which this version cannot show", list->count + 1);
            break;
        }
        read_step(list, operation, step, problems);
    }
    if (!list->count)
        step_list_add(list, &merge_operation, 0);
    session_read_options(&list->job, json_get(json, "options"), problems);
    step_list_settle(list);
    double selected = cJSON_GetNumberValue(json_get(json, "selected"));
    if (selected >= 1 && selected <= (double)list->count)
        list->selected = (size_t)selected - 1;
}
