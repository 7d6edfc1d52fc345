/* The model folders of the settings, from the Models screen. */
#include "base/path.h"
#include "base/text.h"
#include "ui/await.h"
#include "ui/dialogs.h"
#include "ui/models/screen.h"

static bool add_folder(void *preferences, const char *folder, Error *error)
{
    return preferences_keep_folder(folder, true, error) && preferences_load(preferences, error);
}

static bool remove_folder(void *preferences, const char *folder, Error *error)
{
    return preferences_keep_folder(folder, false, error) && preferences_load(preferences, error);
}

static void take_preferences(Panel *panel, void *preferences, const char *folder, int kept)
{
    (void)folder;
    Preferences old = panel->app->preferences;
    panel->app->preferences = *(Preferences *)preferences;
    *(Preferences *)preferences = old;
    app_say(panel->app, STYLE_GOOD,
            kept ? "this is now a model folder: G comes here, and recipes find their inputs here"
                 : "this is no longer a model folder");
}

static void clear_preferences(void *preferences)
{
    preferences_free(preferences);
}

void places_toggle(Panel *panel, int unused)
{
    static const AwaitType adding = {sizeof(Preferences), add_folder, take_preferences, clear_preferences},
                           removing = {sizeof(Preferences), remove_folder, take_preferences,
                                       clear_preferences};
    (void)unused;
    const char *folder = ((ModelsScreen *)panel)->folder.listing.path;
    bool keep = folder && !lines_contain(&panel->app->preferences.folders, folder);
    if (folder)
        await_file(panel, keep ? &adding : &removing, folder, keep);
}

static void choose(Panel *panel, int index)
{
    models_enter_folder((ModelsScreen *)panel, panel->app->preferences.folders.items[index], "");
}

void places_ask(Panel *panel, int unused)
{
    (void)unused;
    const Lines *folders = &panel->app->preferences.folders;
    Menu menu = {.title = "Model folders", .choose = choose};
    for (size_t i = 0; i < LESSER(folders->count, COUNT_OF(menu.items)); i++) {
        MenuItem *item = &menu.items[menu.count++];
        append(item->label, sizeof item->label, "%s", text_excerpt(path_name(folders->items[i]), 24).text);
        append(item->detail, sizeof item->detail, "%s", text_excerpt(folders->items[i], 90).text);
    }
    if (menu.count)
        menu_open(panel, &menu);
    else
        app_say(panel->app, STYLE_DIM, "there are no model folders yet; F makes this one");
}
