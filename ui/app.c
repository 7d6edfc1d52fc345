#include "ui/app.h"

#include "base/text.h"
#include "ui/dialogs.h"
#include "ui/keymap.h"

#include <stdarg.h>
#include <stdlib.h>

void app_say(App *app, Style style, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(app->message, sizeof app->message, format, arguments);
    va_end(arguments);
    app->message_style = style;
}

void app_complain(App *app, const Error *error)
{
    app_say(app, STYLE_BAD, "%s", error->message);
}

bool app_is_complaining(const App *app)
{
    return *app->message && app->message_style == STYLE_BAD;
}

void *app_allocate(App *app, size_t size)
{
    void *memory = calloc(1, size);
    if (!memory)
        app_say(app, STYLE_BAD, "out of memory");
    return memory;
}

void *app_new_panel(App *app, const PanelType *type, size_t size)
{
    Panel *panel = app_allocate(app, size);
    if (panel)
        *panel = (Panel){.type = type, .app = app};
    return panel;
}

void app_free_panel(Panel *panel)
{
    if (panel && panel->type->destroy)
        panel->type->destroy(panel);
    free(panel);
}

void *app_open_dialog(App *app, const PanelType *type, size_t size)
{
    Panel *panel = app_new_panel(app, type, size);
    if (panel) {
        panel->below = app->dialog;
        app->dialog = panel;
    }
    return panel;
}

/* It need not be the topmost: a dialog may have opened the next one as its last act. */
void app_close_dialog(Panel *panel, int unused)
{
    (void)unused;
    Panel **link = &panel->app->dialog;
    while (*link != panel)
        link = &(*link)->below;
    *link = panel->below;
    app_free_panel(panel);
}

Panel *app_focus(const App *app)
{
    return app->dialog ? app->dialog : app->screens[app->current];
}

void app_show(App *app, ScreenId screen)
{
    app->current = screen;
    if (app->screens[screen]->type->refresh)
        app->screens[screen]->type->refresh(app->screens[screen]);
}

static void show_screen(Panel *panel, int screen)
{
    app_show(panel->app, (ScreenId)screen);
}

static void next_screen(Panel *panel, int step)
{
    app_show(panel->app, (ScreenId)(((int)panel->app->current + step + SCREEN_COUNT) % SCREEN_COUNT));
}

static void repaint(Panel *panel, int unused)
{
    (void)unused;
    clearok(curscr, TRUE);
    app_show(panel->app, panel->app->current);
}

void app_show_help(Panel *panel, int unused)
{
    (void)unused;
    Lines lines = {0};
    lines_add(&lines, "%s", panel->type->title);
    keymap_describe(panel->type->keys, &lines);
    keymap_describe(panel->type->shared_keys, &lines);
    if (!panel->app->dialog) {
        lines_add(&lines, "%s", "");
        lines_add(&lines, "Everywhere");
        keymap_describe(app_keys, &lines);
    }
    pager_open(panel, "Help", lines, false);
}

static void choose_how_to_quit(Panel *panel, int item)
{
    enum {
        FINISH,
        CANCEL,
        STAY
    };
    if (item == CANCEL)
        queue_cancel_all(&panel->app->queue);
    panel->app->intent = item == STAY ? RUNNING : QUIT_WHEN_IDLE;
}

static void quit(Panel *panel, int unused)
{
    (void)unused;
    unsigned unfinished = queue_count_unfinished(&panel->app->queue);
    if (!unfinished) {
        panel->app->intent = QUIT;
        return;
    }
    Menu menu = {.title = "Quit",
                 .items = {{.label = "Finish", .detail = "quit when the jobs are done"},
                           {.label = "Cancel", .detail = "cancel the jobs and quit now"},
                           {.label = "Stay", .detail = "keep working"}},
                 .count = 3,
                 .choose = choose_how_to_quit};
    append(menu.text, sizeof menu.text, "%u job%s still running or queued.", unfinished,
           unfinished == 1 ? " is" : "s are");
    menu_open(panel, &menu);
}

#define SCREEN_BINDING(id, make)                                                                             \
    {{'1' + (id)}, show_screen, id, (id) ? NULL : "the screen with that digit", NULL},

const Binding app_keys[] = {
    SCREENS(SCREEN_BINDING){{'\t'}, next_screen, 1, "next or previous screen", NULL},
    {{KEY_BTAB}, next_screen, -1, NULL, NULL},
    {{KEY_CONTROL('L')}, repaint, 0, "repaint, and look at the files again", NULL},
    {{'?', KEY_F(1)}, app_show_help, 0, "this help", "help"},
    {{'q', KEY_CONTROL('C')}, quit, 0, "quit; asks only if jobs are running", "quit"},
    {.run = NULL},
};

int app_screen_key(ScreenId screen)
{
    return app_keys[screen].keys[0];
}

void app_key(App *app, int key)
{
    Panel *panel = app_focus(app);
    app->touched = true;
    if (app->dialog && key == KEY_CONTROL('C'))
        key = KEY_ESCAPE;
    const Binding *binding = keymap_find(panel->type->keys, key);
    if (!binding)
        binding = keymap_find(panel->type->shared_keys, key);
    if (!binding && (!app->dialog || key == KEY_CONTROL('L')))
        binding = keymap_find(app_keys, key);
    if (key != KEY_CONTROL('L')) /* the message may be what was garbled */
        app->message[0] = '\0';
    if (binding)
        binding->run(panel, binding->argument);
    else if (panel->type->type)
        panel->type->type(panel, key);
}

void app_mouse(App *app, Mouse mouse)
{
    app->touched = true;
    for (int i = 0; mouse.action == MOUSE_PRESS && i < app->button_count; i++) {
        if (rect_contains(app->buttons[i].area, mouse.x, mouse.y)) {
            app_key(app, app->buttons[i].key);
            return;
        }
    }
    if (mouse.action == MOUSE_PRESS)
        app->message[0] = '\0';
    Panel *panel = app_focus(app);
    if (panel->type->mouse)
        panel->type->mouse(panel, mouse);
}
