#include "ui/launch.h"

#include "ui/app.h"
#include "ui/dialogs.h"

bool launch_compose(Panel *panel, Recipe *recipe, Error *error)
{
    *recipe = (Recipe){0};
    bool ok = panel->type->compose(panel, recipe, error);
    if (!ok)
        settings_free(&recipe->settings);
    return ok;
}

bool launch_queue(Panel *panel)
{
    Recipe recipe;
    Error error;
    bool ok = launch_compose(panel, &recipe, &error);
    if (ok) {
        ok = queue_add(&panel->app->queue, &recipe, &error) != NULL;
        settings_free(&recipe.settings);
    }
    if (!ok)
        app_complain(panel->app, &error);
    app_show(panel->app, panel->app->current); /* whose output's name may be taken now */
    return ok;
}

void launch_run(Panel *panel, int unused)
{
    (void)unused;
    launch_queue(panel);
}

void launch_show_command(Panel *panel, int unused)
{
    (void)unused;
    Recipe recipe;
    Error error;
    if (launch_compose(panel, &recipe, &error))
        command_view_open(panel, recipe);
    else
        app_complain(panel->app, &error);
}
