/* What the screens share, and what they may ask of the frame around them. */
#pragma once

#include "job/preferences.h"
#include "job/queue.h"
#include "ui/chore.h"
#include "ui/panel.h"
#include "ui/picks.h"

/* Each row is a tab, in the order of the digits: its ScreenId, and the function that makes it. */
/* clang-format off */
#define SCREENS(row) \
    row(SCREEN_MODELS, models_screen_new) \
    row(SCREEN_MERGE, merge_screen_new) \
    row(SCREEN_LORA, lora_screen_new) \
    row(SCREEN_TOOLS, tools_screen_new) \
    row(SCREEN_JOBS, jobs_screen_new)
/* clang-format on */

#define SCREEN_ID(id, make) id,
typedef enum {
    SCREENS(SCREEN_ID) SCREEN_COUNT
} ScreenId;

/* A place where a click is the same as a key. */
typedef struct {
    Rect area;
    int key;
} Button;

struct App {
    Queue queue;
    Picks picks;
    Preferences preferences;
    int wake_fd; /* for errands */
    Chores chores;
    struct Import *import;     /* the recipe or fit that is on its way, or NULL */
    struct Awaited *awaited;   /* the file that keys wait for, or NULL */
    struct PresetSaver *saver; /* the preset that is being written, or NULL */
    bool unsaved;              /* the session's last save failed */
    bool touched;              /* the session may have changed since it was saved */
    bool wants_tick;           /* set by an update that needs another soon */

    Panel *screens[SCREEN_COUNT];
    ScreenId current;
    Panel *dialog; /* the topmost */

    char message[sizeof((Error){0}).message]; /* until the next key */
    Style message_style;
    Button buttons[32];
    int button_count;
    enum {
        RUNNING,
        QUIT_WHEN_IDLE,
        QUIT
    } intent;
};

/* The keys that work on every screen. Their panel is the screen. */
extern const Binding app_keys[];

/* The digit that shows a screen. */
int app_screen_key(ScreenId screen);

void app_show(App *app, ScreenId screen);
void app_say(App *app, Style style, const char *format, ...) PRINTF_LIKE(3);
void app_complain(App *app, const Error *error);

/* Whether the message is an error, which lesser news from the background must not replace. */
bool app_is_complaining(const App *app);

/* Zeroed, or NULL, of which the user is told. */
void *app_allocate(App *app, size_t size);

/* Allocates a zeroed panel of `size` bytes, or returns NULL. */
void *app_new_panel(App *app, const PanelType *type, size_t size);
void app_free_panel(Panel *panel);

/* The same, on top of the other dialogs. */
void *app_open_dialog(App *app, const PanelType *type, size_t size);

/* Has a binding's signature. */
void app_show_help(Panel *panel, int unused);

/* Has a binding's signature. The panel is gone afterwards. */
void app_close_dialog(Panel *panel, int unused);

/* The panel that keys go to. */
Panel *app_focus(const App *app);

void app_key(App *app, int key);
void app_mouse(App *app, Mouse mouse);
