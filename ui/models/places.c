/* The model folders of the settings, from the Models screen. */
#include "base/path.h"
#include "base/text.h"
#include "ui/app.h"
#include "ui/dialogs.h"
#include "ui/models/screen.h"

void places_toggle(Panel *panel, int unused)
{
    (void)unused;
    App *app = panel->app;
    const char *folder = ((ModelsScreen *)panel)->folder.listing.path;
    if (!folder)
        return;
    bool keep = !lines_contain(&app->preferences.folders, folder);
    Error error;
    bool ok = preferences_keep_folder(folder, keep, &error);
    if (ok) {
        preferences_free(&app->preferences);
        ok = preferences_load(&app->preferences, &error);
    }
    if (ok)
        app_say(app, STYLE_GOOD,
                keep ? "this is now a model folder: G comes here, and recipes find their inputs here"
                     : "this is no longer a model folder");
    else
        app_complain(app, &error);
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
