#include "ui/await.h"

#include "base/path.h"
#include "base/text.h"
#include "base/thread.h"

#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

#define SLOW_SECONDS 0.5

/* What comes this fast is waited for, so that no frame shows the state in between. */
enum {
    QUICK_MILLISECONDS = 20
};

typedef struct Awaited {
    Chore chore;
    const AwaitType *type;
    Panel *screen;
    char *path;
    int argument;
    double since;
    alignas(max_align_t) char result[];
} Awaited;

static bool run(Chore *chore, Error *error)
{
    Awaited *awaited = (Awaited *)chore;
    return awaited->type->read(awaited->result, awaited->path, error);
}

static void destroy(Chore *chore)
{
    Awaited *awaited = (Awaited *)chore;
    if (awaited->type->clear)
        awaited->type->clear(awaited->result);
    free(awaited->path);
}

void await_file(Panel *screen, const AwaitType *type, const char *path, int argument)
{
    App *app = screen->app;
    Awaited *awaited = app_allocate(app, sizeof *awaited + type->size);
    char *copy = awaited ? app_allocate(app, strlen(path) + 1) : NULL;
    if (!copy) {
        free(awaited);
        return;
    }
    stpcpy(copy, path);
    *awaited = (Awaited){{.run = run, .destroy = destroy}, type, screen, copy, argument, clock_seconds()};
    await_give_up(app);
    app->awaited = awaited;
    chore_start(&app->chores, &awaited->chore);
    chore_wait(&awaited->chore, QUICK_MILLISECONDS);
}

void await_update(App *app)
{
    for (Awaited *awaited; (awaited = app->awaited) && chore_is_over(&awaited->chore);) {
        const char *path = awaited->path, *message = awaited->chore.error.message;
        app->awaited = NULL;
        app->touched = true;
        if (awaited->chore.ok)
            awaited->type->take(awaited->screen, awaited->result, path, awaited->argument);
        else
            app_say(app, STYLE_BAD, "%s",
                    message + (starts_with(message, path) ? path_name(path) - path : 0));
        chore_drop(&awaited->chore);
    }
}

const char *await_slow_file(const App *app)
{
    const Awaited *awaited = app->awaited;
    return awaited && clock_seconds() > awaited->since + SLOW_SECONDS ? path_name(awaited->path) : NULL;
}

void await_give_up(App *app)
{
    chore_drop((Chore *)app->awaited);
    app->awaited = NULL;
}
