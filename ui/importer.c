#include "ui/importer.h"

#include "base/path.h"
#include "base/text.h"
#include "job/job_file.h"
#include "model/weights.h"
#include "ops/survey/fit.h"
#include "ui/composer.h"
#include "ui/lora/subject.h"
#include "ui/screens.h"
#include "ui/surveyor.h"

#include <stdlib.h>
#include <string.h>

/* Either way it ends with a recipe. The last of its paths is the file that was asked about. */
typedef struct Import {
    Surveyor surveyor;
    bool fitting, quietly;
    Lines folders, warnings;
    Recipes recipes;
    Pick picks[PICK_COUNT]; /* the first recipe's inputs, if it is a merge */
    Subject *lora;          /* or if it is a rescale */
    char remark[256];
} Import;

static const char *path_of(const Import *import)
{
    return import->surveyor.paths.items[import->surveyor.paths.count - 1];
}

static bool read_recipe(Import *import, Error *error)
{
    Preferences preferences; /* afresh, since a folder is often added just because an input was not found */
    Error ignored;
    preferences_load(&preferences, &ignored);
    lines_extend(&import->folders, &preferences.folders);
    preferences_free(&preferences);
    return job_file_read(path_of(import), &import->folders, !import->quietly, &import->recipes,
                         &import->warnings, error);
}

static bool set_fitted(Settings *settings, const char *option, double *weights, int count, Error *error)
{
    for (int i = 0; i < count; i++)
        weights[i] = fit_round(weights[i]);
    char *text = weights_print(weights, count);
    bool ok = text ? settings_set(settings, option, text, error) : fail_memory(error);
    free(text);
    return ok;
}

static bool fit_recipe(Import *import, Error *error)
{
    Survey *survey = &import->surveyor.survey;
    const Lines *paths = &import->surveyor.paths;
    Fit fit;
    Recipe *recipe = survey_open(survey, paths->items, (int)paths->count, error) &&
                             surveyor_measure(&import->surveyor, error) &&
                             fit_solve(survey, NULL, &fit, error)
                         ? recipes_add(&import->recipes, error)
                         : NULL;
    if (!recipe)
        return false;
    *recipe = recipe_for(&merge_operation);
    append(import->remark, sizeof import->remark, "residual %.2f%%: %s", 100 * fit.residual,
           fit_verdict(&fit, survey));
    if (!fit_is_useful(&fit, survey))
        return fail(error, "%s: %s", path_name(path_of(import)), import->remark);
    Settings *settings = &recipe->settings;
    bool ok =
        settings_set(settings, "method", fit.method->choice.name, error) &&
        set_fitted(settings, "alpha", fit.alpha, survey->blocks.count, error) &&
        (!fit.method->uses_beta || set_fitted(settings, "beta", fit.beta, survey->blocks.count, error)) &&
        settings_set(settings, "vae", strcmp(fit.vae, "other") == 0 ? path_of(import) : fit.vae, error);
    for (size_t i = 0; ok && i + 1 < paths->count; i++)
        ok = settings_add_operand(settings, paths->items[i], error);
    return ok;
}

static bool read_inputs(Import *import, Error *error)
{
    const Recipe *recipe = import->recipes.items;
    const Lines *paths = &recipe->settings.operands;
    if (recipe->operation == &rescale_operation && paths->count && *paths->items[0])
        return (import->lora = subject_read(paths->items[0], error)) != NULL;
    for (size_t i = 0; recipe->operation == &merge_operation && i < LESSER(paths->count, PICK_COUNT); i++)
        if (*paths->items[i] && !pick_read(&import->picks[i], paths->items[i], error))
            lines_add(&import->warnings, "%s", error->message);
    return true;
}

static bool run(Chore *chore, Error *error)
{
    Import *import = (Import *)chore;
    return (import->fitting ? fit_recipe : read_recipe)(import, error) && read_inputs(import, error);
}

static void destroy(Chore *chore)
{
    Import *import = (Import *)chore;
    for (int slot = 0; slot < PICK_COUNT; slot++)
        pick_free(&import->picks[slot]);
    chore_drop((Chore *)import->lora);
    lines_free(&import->folders);
    lines_free(&import->warnings);
    recipes_free(&import->recipes);
    surveyor_destroy(chore);
}

static void start(App *app, const char *const *paths, int count, bool quietly)
{
    Import *import =
        surveyor_new(sizeof *import, paths, count, &((Composer *)app->screens[SCREEN_MERGE])->settings);
    if (!import)
        return;
    import->fitting = count > 1;
    import->quietly = quietly;
    import->surveyor.chore.run = run;
    import->surveyor.chore.destroy = destroy;
    for (const Pick *pick = app->picks.slots; pick < app->picks.slots + PICK_COUNT; pick++)
        if (pick->path)
            lines_add(&import->folders, "%s", pick->path);
    chore_drop((Chore *)app->import);
    app->import = import;
    chore_start(&app->chores, &import->surveyor.chore);
}

void importer_open_recipe(App *app, const char *path, bool quietly)
{
    start(app, &path, 1, quietly);
}

void importer_fit(App *app, const char *path)
{
    const char *paths[MAX_COMPARED];
    int count = 0;
    for (; count < PICK_COUNT && app->picks.slots[count].path &&
           !path_is_same_file(app->picks.slots[count].path, path);
         count++)
        paths[count] = app->picks.slots[count].path;
    paths[count++] = path;
    if (count > 2)
        start(app, paths, count, false);
    else
        app_say(app, STYLE_WARNING,
                "first pick its parents with a and b (and c), then press f on the merged model");
}

static void exchange_picks(App *app, Import *import)
{
    for (int slot = 0; slot < PICK_COUNT; slot++)
        picks_exchange(&app->picks, slot, &import->picks[slot]);
}

/* Weights can be judged only against the inputs' blocks, so the picks change first, and may have to go back.
 */
static bool load_composer(App *app, ScreenId screen, Import *import, Error *error)
{
    const Settings *settings = &import->recipes.items->settings;
    if (import->lora)
        lora_screen_take(app, import->lora);
    import->lora = NULL;
    if (screen == SCREEN_MERGE)
        exchange_picks(app, import);
    if (screen == SCREEN_MERGE && !app->picks.slots[0].path)
        picks_suit_weights(&app->picks, settings_text(settings, "alpha"));
    Panel *panel = app->screens[screen];
    panel->type->update(panel); /* which gives the sliders the inputs' blocks */
    bool ok = composer_load((Composer *)panel, settings, &import->warnings, error);
    if (!ok && screen == SCREEN_MERGE)
        exchange_picks(app, import);
    return ok;
}

static bool apply(App *app, Import *import, Error *error)
{
    Recipe *recipe = import->recipes.items;
    const Settings *present = &((Composer *)app->screens[SCREEN_MERGE])->settings;
    if (import->fitting && !settings_set(&recipe->settings, "dtype", settings_text(present, "dtype"), error))
        return false;
    if (import->recipes.count > 1)
        lines_add(&import->warnings, "only the first of its %zu jobs is shown", import->recipes.count);
    ScreenId screen = recipe->operation == &merge_operation     ? SCREEN_MERGE
                      : recipe->operation == &rescale_operation ? SCREEN_LORA
                                                                : SCREEN_TOOLS;
    if (screen == SCREEN_TOOLS ? !tools_screen_load(app, recipe, error)
                               : !load_composer(app, screen, import, error))
        return false;
    app_show(app, screen);
    char text[sizeof app->message] = "";
    append(text, sizeof text, import->fitting ? "fitted %s; %s" : "opened the recipe of %s%s",
           path_name(path_of(import)), import->remark);
    for (size_t i = 0; i < import->warnings.count; i++)
        append(text, sizeof text, "; %s", import->warnings.items[i]);
    app_say(app, import->warnings.count ? STYLE_WARNING : STYLE_GOOD, "%s", text);
    return true;
}

void importer_update(App *app)
{
    Import *import = app->import;
    Chore *chore = (Chore *)import;
    if (!import || app->dialog || app->awaited)
        return;
    if (!chore_is_over(chore)) {
        if (import->fitting)
            app_say(app, STYLE_DIM, "fitting %s… %d%%", path_name(path_of(import)),
                    (int)(100 * progress_fraction(&chore->progress)));
        return;
    }
    if (!(chore->ok && apply(app, import, &chore->error)) && !import->quietly)
        app_complain(app, &chore->error);
    chore_drop(chore);
    app->import = NULL;
    app->touched = true;
}
