/* The Models screen: browsing and picking. */
#include "ui/models/screen.h"

#include "base/path.h"
#include "base/text.h"
#include "base/thread.h"
#include "format/model_files.h"
#include "ui/await.h"
#include "ui/composer.h"
#include "ui/dialogs.h"
#include "ui/importer.h"
#include "ui/screens.h"
#include "ui/tensors/table.h"

#include <stdlib.h>
#include <string.h>

#define REFILTER_SECONDS 0.2

const FolderItem *models_selected(const ModelsScreen *screen)
{
    return screen->list.count ? &screen->folder.listing.items[screen->shown[screen->list.cursor]] : NULL;
}

static void select_later(ModelsScreen *screen, const char *name)
{
    screen->select_next[0] = '\0';
    append(screen->select_next, sizeof screen->select_next, "%s", name);
}

static bool passes(const FolderItem *item, const char *filter)
{
    char text[512] = "";
    if (*filter)
        append(text, sizeof text, "%s %s %s", item->name, item->summary.label, item->summary.notes);
    return has_all_words(text, filter);
}

/* The cursor goes to the item with this name, or else to the first that is not "..". */
static void show_items(ModelsScreen *screen, const char *name)
{
    const Listing *listing = &screen->folder.listing;
    free(screen->shown);
    screen->shown = calloc(listing->count + 1, sizeof *screen->shown);
    List *list = &screen->list;
    list->count = list->cursor = 0;
    screen->refilter = false;
    screen->filtered_at = clock_seconds();
    for (size_t i = 0; screen->shown && i < listing->count; i++) {
        if (!passes(&listing->items[i], screen->filter))
            continue;
        if (strcmp(listing->items[i].name, name) == 0 ||
            (list->count == 1 && strcmp(name, "..") != 0 &&
             strcmp(listing->items[screen->shown[0]].name, "..") == 0))
            list->cursor = list->count;
        screen->shown[list->count++] = i;
    }
}

static void update(Panel *panel)
{
    ModelsScreen *screen = (ModelsScreen *)panel;
    char current[NAME_MAX + 1] = "";
    if (models_selected(screen))
        append(current, sizeof current, "%s", models_selected(screen)->name);
    if (folder_update_listing(&screen->folder)) {
        show_items(screen, *screen->select_next ? screen->select_next : current);
        screen->select_next[0] = '\0';
    }
    if (panel->app->current != SCREEN_MODELS) {
        screen->asked_slot = NO_SLOT;
        return; /* leave the disk to the jobs */
    }
    const List *list = &screen->list;
    int first = GREATER(list->cursor - list->area.height, 0);
    int end = LESSER(list->cursor + list->area.height + 1, list->count);
    screen->refilter |=
        folder_update_summaries(&screen->folder, end ? screen->shown + first : NULL, (size_t)(end - first));
    /* The filter sees the summaries too, but a pass over a large folder for each few would be quadratic. */
    if (screen->refilter && *screen->filter &&
        (!screen->folder.reader.busy || clock_seconds() > screen->filtered_at + REFILTER_SECONDS))
        show_items(screen, models_selected(screen) ? models_selected(screen)->name : "");
}

static void look_again(Panel *panel)
{
    Folder *folder = &((ModelsScreen *)panel)->folder;
    if (!folder->wanted && !folder->lister.busy && folder->listing.path)
        folder_open(folder, folder->listing.path);
}

void models_enter_folder(ModelsScreen *screen, const char *path, const char *name_to_select)
{
    select_later(screen, *name_to_select ? name_to_select : "/"); /* no item has that name */
    screen->filter[0] = '\0';
    folder_open(&screen->folder, path);
}

static void go_up(Panel *panel, int unused)
{
    (void)unused;
    ModelsScreen *screen = (ModelsScreen *)panel;
    const char *path = screen->folder.listing.path;
    char *parent = path ? path_folder(path) : NULL;
    if (parent)
        models_enter_folder(screen, parent, path_name(path));
    free(parent);
}

static bool go_to(Panel *panel, int unused, const char *text, Error *error)
{
    (void)unused;
    char *typed = path_expand_home(text);
    bool is_folder = typed && path_is_folder(typed);
    char *folder = !typed || is_folder ? NULL : path_folder(typed);
    char *resolved = typed && path_exists(typed) ? realpath(folder ? folder : typed, NULL) : NULL;
    bool ok = resolved || fail_errno(error, "%s", text);
    if (ok)
        models_enter_folder((ModelsScreen *)panel, resolved, is_folder ? "" : path_name(typed));
    free(resolved);
    free(folder);
    free(typed);
    return ok;
}

static void ask_for_folder(Panel *panel, int unused)
{
    (void)unused;
    const char *path = ((ModelsScreen *)panel)->folder.listing.path;
    char *text = path_join(path ? path : "/", "");
    prompt_open(panel, &(Question){.label = "go to", .text = text, .path = true, .accept = go_to});
    free(text);
}

static char *selected_file(const ModelsScreen *screen)
{
    const FolderItem *item = models_selected(screen);
    return item && !item->is_folder ? path_join(screen->folder.listing.path, item->name) : NULL;
}

/* Merge asked for it, or else the user is told what comes next. */
static void take_pick(Panel *panel, void *pick, const char *path, int slot)
{
    (void)path;
    App *app = panel->app;
    ModelsScreen *screen = (ModelsScreen *)panel;
    const Pick *slots = app->picks.slots;
    picks_exchange(&app->picks, slot, pick);
    if (!slots[0].path != !slots[1].path)
        app_say(app, STYLE_GOOD, slots[0].path ? "A is picked; now B" : "B is picked; now A");
    else if (slots[0].path && screen->asked_slot != NO_SLOT)
        app_show(app, SCREEN_MERGE);
    else if (slots[0].path)
        app_say(app, STYLE_GOOD, "A and B are picked; press %c for Merge", app_screen_key(SCREEN_MERGE));
    screen->asked_slot = NO_SLOT;
}

static bool read_pick(void *pick, const char *path, Error *error)
{
    return pick_read(pick, path, error);
}

static void clear_pick(void *pick)
{
    pick_free(pick);
}

static const AwaitType picking = {sizeof(Pick), read_pick, take_pick, clear_pick};

/* Picking a file for the slot that it has already takes it out again, unless Merge asked for it. */
static void pick(Panel *panel, int slot)
{
    ModelsScreen *screen = (ModelsScreen *)panel;
    const char *before = panel->app->picks.slots[slot].path;
    char *path = selected_file(screen);
    Pick none = {0};
    if (path && screen->asked_slot == NO_SLOT && before && strcmp(before, path) == 0)
        take_pick(panel, &none, path, slot);
    else if (path)
        await_file(panel, &picking, path, slot);
    pick_free(&none);
    free(path);
}

static void open_folder(Panel *panel, int unused)
{
    ModelsScreen *screen = (ModelsScreen *)panel;
    const FolderItem *item = models_selected(screen);
    if (!item || !item->is_folder)
        return;
    char *path = path_join(screen->folder.listing.path, item->name);
    char *resolved = path ? realpath(path, NULL) : NULL;
    if (strcmp(item->name, "..") == 0)
        go_up(panel, unused);
    else if (path)
        models_enter_folder(screen, resolved ? resolved : path, "");
    free(resolved);
    free(path);
}

static void open_model(Panel *panel, void *is_lora, const char *path, int unused)
{
    (void)unused;
    App *app = panel->app;
    int asked_slot = ((ModelsScreen *)panel)->asked_slot;
    if (*(bool *)is_lora)
        lora_screen_open(app, path);
    else if (asked_slot != NO_SLOT)
        await_file(panel, &picking, path, asked_slot);
    else
        tensor_table_open(app, LIST(path), 1, NULL, NO_BLOCK,
                          &((Composer *)app->screens[SCREEN_MERGE])->settings);
}

static bool read_kind(void *is_lora, const char *path, Error *error)
{
    (void)error;
    *(bool *)is_lora = file_is_lora(path);
    return true;
}

static void open_selected(Panel *panel, int unused)
{
    static const AwaitType telling_kind = {sizeof(bool), read_kind, open_model, NULL};
    const FolderItem *item = models_selected((ModelsScreen *)panel);
    char *path = selected_file((ModelsScreen *)panel);
    if (!path)
        open_folder(panel, unused);
    else if (is_job_file_name(path))
        importer_open_recipe(panel->app, path, false);
    else if (item->summarised)
        open_model(panel, &(bool){item->summary.kind == KIND_LORA}, path, 0);
    else
        await_file(panel, &telling_kind, path, 0);
    free(path);
}

static void bring_back(Panel *panel, int by_fitting)
{
    char *path = selected_file((ModelsScreen *)panel);
    if (path && by_fitting)
        importer_fit(panel->app, path);
    else if (path)
        importer_open_recipe(panel->app, path, false);
    free(path);
}

static void set_filter(Panel *panel, const char *text)
{
    ModelsScreen *screen = (ModelsScreen *)panel;
    const FolderItem *item = *text ? NULL : models_selected(screen);
    screen->filter[0] = '\0';
    append(screen->filter, sizeof screen->filter, "%s", text);
    show_items(screen, item ? item->name : "");
}

static void move_cursor(Panel *panel, int motion)
{
    list_move(&((ModelsScreen *)panel)->list, (Motion)motion);
}

static void ask_for_filter(Panel *panel, int unused)
{
    (void)unused;
    prompt_open(panel, &(Question){.label = "filter",
                                   .text = ((ModelsScreen *)panel)->filter,
                                   .hint = "words of the name, family or notes",
                                   .changed = set_filter,
                                   .move = move_cursor});
}

static void back(Panel *panel, int unused)
{
    (void)unused;
    ModelsScreen *screen = (ModelsScreen *)panel;
    if (*screen->filter)
        set_filter(panel, "");
    else if (screen->asked_slot != NO_SLOT)
        app_show(panel->app, SCREEN_MERGE);
}

static void toggle_all(Panel *panel, int unused)
{
    (void)unused;
    Folder *folder = &((ModelsScreen *)panel)->folder;
    folder->show_all = !folder->show_all;
    look_again(panel);
    app_say(panel->app, STYLE_DIM, folder->show_all ? "showing every file" : "showing folders and models");
}

static void mouse(Panel *panel, Mouse event)
{
    if (list_mouse(&((ModelsScreen *)panel)->list, event))
        open_selected(panel, 0);
}

static void destroy(Panel *panel)
{
    folder_free(&((ModelsScreen *)panel)->folder);
    free(((ModelsScreen *)panel)->shown);
}

static const Binding keys[] = {
    MOTION_BINDINGS(move_cursor, 'k', 'j'),
    {{'\n'}, open_selected, 0, "open the folder, LoRA or recipe, or a model's tensors", "open"},
    {{'a'}, pick, 0, "pick the model as A, B or C; again to take it out", "pick"},
    {{'b'}, pick, 1, NULL, NULL},
    {{'c'}, pick, 2, NULL, NULL},
    {{'/'}, ask_for_filter, 0, "filter by name, family or trigger word as you type", "filter"},
    {{KEY_ESCAPE}, back, 0, "clear the filter, or go back to Merge", NULL},
    {{KEY_RIGHT, 'l'}, open_folder, 0, "into the folder", NULL},
    {{KEY_LEFT, 'h', KEY_BACKSPACE}, go_up, 0, "up one folder", NULL},
    {{'r'}, bring_back, false, "load the recipe that made the file into the sliders", "recipe"},
    {{'f'}, bring_back, true, "fit: find the weights that made it from the picked models", "fit"},
    {{'g'}, ask_for_folder, 0, "go to a typed path", "go to"},
    {{'G'}, places_ask, 0, "go to one of the model folders", NULL},
    {{'F'}, places_toggle, 0, "make this a model folder, or no longer one", NULL},
    {{'.'}, toggle_all, 0, "show every file, hidden ones too", "all files"},
    {.run = NULL},
};

static const PanelType models_type = {.title = "Models",
                                      .keys = keys,
                                      .draw = models_draw,
                                      .destroy = destroy,
                                      .mouse = mouse,
                                      .update = update,
                                      .refresh = look_again};

Panel *models_screen_new(App *app)
{
    ModelsScreen *screen = app_new_panel(app, &models_type, sizeof *screen);
    if (!screen)
        return NULL;
    screen->asked_slot = NO_SLOT;
    screen->folder.wake_fd = app->wake_fd;
    return &screen->panel;
}

void models_screen_open(App *app, const char *folder)
{
    folder_open(&((ModelsScreen *)app->screens[SCREEN_MODELS])->folder, folder);
}

void models_screen_ask(App *app, int slot)
{
    set_filter(app->screens[SCREEN_MODELS], "");
    app_show(app, SCREEN_MODELS);
    ((ModelsScreen *)app->screens[SCREEN_MODELS])->asked_slot = slot;
}
