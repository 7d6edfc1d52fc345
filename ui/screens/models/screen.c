/* The Models screen: browsing and picking. */
#include "ui/screens/models/screen.h"

#include "base/memory.h"
#include "base/path.h"
#include "base/text.h"
#include "base/thread.h"
#include "format/model_files.h"
#include "ui/screens/lora/screen.h"
#include "ui/screens/models/internal.h"
#include "ui/screens/tensors/table.h"
#include "ui/widgets/dialogs.h"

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
    screen->shown = xcalloc(listing->count, sizeof *screen->shown);
    List *list = &screen->list;
    list->count = list->cursor = 0;
    screen->refilter = false;
    screen->filtered_at = clock_seconds();
    for (size_t i = 0; i < listing->count; i++) {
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
        screen->asked = NO_PLACE;
        return; /* leave the disk to the jobs */
    }
    const List *list = &screen->list;
    int first = MAX(list->cursor - list->area.height, 0);
    int end = MIN(list->cursor + list->area.height + 1, list->count);
    screen->refilter |=
        folder_update_summaries(&screen->folder, end ? screen->shown + first : NULL, (size_t)(end - first));
    /* The filter sees the summaries too, but a pass over a large folder for each few would be quadratic. */
    if (screen->refilter && *screen->filter &&
        (!folder_is_reading(&screen->folder) || clock_seconds() > screen->filtered_at + REFILTER_SECONDS))
        show_items(screen, models_selected(screen) ? models_selected(screen)->name : "");
}

static void look_again(Panel *panel)
{
    Folder *folder = &((ModelsScreen *)panel)->folder;
    if (!folder->wanted && !folder_is_listing(folder) && folder->listing.path)
        folder_open(folder, folder->listing.path);
}

/* `name_to_select` may be empty. */
static void models_enter_folder(ModelsScreen *screen, const char *path, const char *name_to_select)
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
    bool is_folder = path_is_folder(typed);
    char *folder = is_folder ? NULL : path_folder(typed);
    char *resolved = path_exists(typed) ? realpath(folder ? folder : typed, NULL) : NULL;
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

char *models_selected_file(const ModelsScreen *screen)
{
    const FolderItem *item = models_selected(screen);
    return item && item->is_model ? path_join(screen->folder.listing.path, item->name) : NULL;
}

static void open_folder(Panel *panel, int unused)
{
    ModelsScreen *screen = (ModelsScreen *)panel;
    const FolderItem *item = models_selected(screen);
    if (!item || !item->is_folder)
        return;
    char *path = path_join(screen->folder.listing.path, item->name);
    char *resolved = realpath(path, NULL);
    if (strcmp(item->name, "..") == 0)
        go_up(panel, unused);
    else
        models_enter_folder(screen, resolved ? resolved : path, "");
    free(resolved);
    free(path);
}

static void open_model(Panel *panel, const char *path, bool is_lora)
{
    App *app = panel->app;
    Place asked = ((ModelsScreen *)panel)->asked;
    if (is_lora)
        lora_screen_open(app, path);
    else if (asked != NO_PLACE)
        models_pick(panel, asked);
    else
        tensor_table_open(app, path, &app->steps.list.job);
}

/* For a file whose summary has not come yet. */
typedef struct {
    Task task;
    bool is_lora;
} KindTask;

static bool read_kind(Task *task, Error *error)
{
    (void)error;
    ((KindTask *)task)->is_lora = file_is_lora(task->awaited_path);
    return true;
}

static void open_by_kind(Task *task)
{
    open_model(task->owner, task->awaited_path, ((KindTask *)task)->is_lora);
}

/* While Merge waits for one checkpoint, Enter on a LoRA still opens it. */
static bool may_open_lora(const Panel *panel, const char *path)
{
    PlaceRule rule = step_editor_place(&panel->app->steps, ((const ModelsScreen *)panel)->asked);
    return rule.takes == TAKES_CHECKPOINT && !rule.many && !is_job_file_name(path);
}

static void open_selected(Panel *panel, int unused)
{
    static const TaskType kind_type = {.run = read_kind, .done = open_by_kind};
    const FolderItem *item = models_selected((ModelsScreen *)panel);
    char *path = models_selected_file((ModelsScreen *)panel);
    Place asked = ((ModelsScreen *)panel)->asked;
    if (!path || (item->is_folder && item->summary.problem))
        open_folder(panel, unused);
    else if (asked != NO_PLACE && !may_open_lora(panel, path))
        models_pick(panel, asked);
    else if (is_job_file_name(path))
        recipe_loader_open_recipe(panel->app, path, false);
    else if (item->summarised)
        open_model(panel, path, item->summary.kind == KIND_LORA);
    else
        task_await(task_new(&kind_type, sizeof(KindTask), panel), path);
    free(path);
}

static void open_as_lora(Panel *panel, int unused)
{
    (void)unused;
    char *path = models_selected_file((ModelsScreen *)panel);
    if (path)
        lora_screen_open(panel->app, path);
    free(path);
}

static void bring_back(Panel *panel, int by_fitting)
{
    char *path = models_selected_file((ModelsScreen *)panel);
    if (path && by_fitting)
        recipe_loader_fit(panel->app, path);
    else if (path)
        recipe_loader_open_recipe(panel->app, path, false);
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
    else if (screen->marked.count)
        lines_free(&screen->marked);
    else if (screen->asked != NO_PLACE)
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

/* Adds a folder to the model folders of the settings, or removes it, and reads the settings again. */
typedef struct {
    Task task;
    bool keep;
    Preferences preferences;
} PreferencesTask;

static bool change_preferences(Task *task, Error *error)
{
    PreferencesTask *change = (PreferencesTask *)task;
    return preferences_keep_folder(task->awaited_path, change->keep, error) &&
           preferences_load(&change->preferences, error);
}

static void take_preferences(Task *task)
{
    PreferencesTask *change = (PreferencesTask *)task;
    Preferences old = task->app->preferences;
    task->app->preferences = change->preferences;
    change->preferences = old;
    app_say(task->app, STYLE_GOOD,
            change->keep ? "this is now a model folder: G comes here, and recipes find their inputs here"
                         : "this is no longer a model folder");
}

static void free_preferences(Task *task)
{
    preferences_free(&((PreferencesTask *)task)->preferences);
}

static void places_toggle(Panel *panel, int unused)
{
    static const TaskType type = {
        .run = change_preferences, .done = take_preferences, .destroy = free_preferences};
    (void)unused;
    const char *folder = ((ModelsScreen *)panel)->folder.listing.path;
    if (!folder)
        return;
    PreferencesTask *change = task_new(&type, sizeof *change, panel);
    change->keep = !lines_contain(&panel->app->preferences.folders, folder);
    task_await(&change->task, folder);
}

static void choose_model_folder(Panel *panel, int index)
{
    models_enter_folder((ModelsScreen *)panel, panel->app->preferences.folders.items[index], "");
}

static void places_ask(Panel *panel, int unused)
{
    (void)unused;
    const Lines *folders = &panel->app->preferences.folders;
    Menu menu = {.title = "Model folders", .choose = choose_model_folder};
    for (size_t i = 0; i < MIN(folders->count, COUNT_OF(menu.items)); i++) {
        MenuItem *item = &menu.items[menu.count++];
        append(item->label, sizeof item->label, "%s", text_excerpt(path_name(folders->items[i]), 24).text);
        append(item->detail, sizeof item->detail, "%s", text_excerpt(folders->items[i], 90).text);
    }
    if (menu.count)
        menu_open(panel, &menu);
    else
        app_say(panel->app, STYLE_DIM, "there are no model folders yet; F makes this one");
}

/* The filter sees the summaries too, but on a slow disk they are worth a wait only while nothing matches. */
static const char *awaits(Panel *panel, const Binding *binding)
{
    const ModelsScreen *screen = (ModelsScreen *)panel;
    if (!binding)
        return NULL; /* a click is on what is shown */
    if (screen->folder.wanted || folder_is_listing(&screen->folder))
        return "the folder";
    bool needs_item = binding->run == open_selected || binding->run == models_pick ||
                      binding->run == models_mark || binding->run == bring_back;
    return needs_item && !screen->list.count && folder_is_reading(&screen->folder) ? "a match" : NULL;
}

static void destroy(Panel *panel)
{
    folder_free(&((ModelsScreen *)panel)->folder);
    free(((ModelsScreen *)panel)->shown);
    lines_free(&((ModelsScreen *)panel)->marked);
}

static const Binding keys[] = {
    MOTION_BINDINGS(move_cursor, 'k', 'j'),
    {{'\n'}, open_selected, 0, "open the folder, LoRA or recipe, or a model's tensors", "open"},
    {{'a'}, models_pick, PLACE_A, "pick the model as A, B or C; again to take it out", "pick"},
    {{'b'}, models_pick, PLACE_B, NULL, NULL},
    {{'c'}, models_pick, PLACE_C, NULL, NULL},
    {{' '}, models_mark, 0, "mark files, to pick several at once", "mark"},
    {{'n'}, models_pick, PLACE_NEW_STEP, "new step in Merge from the marked files, or this one", "new step"},
    {{'s'}, models_pick_step, 0, "when Merge asks: pick an earlier step's result", NULL},
    {{'/'}, ask_for_filter, 0, "filter by name, family or trigger word as you type", "filter"},
    {{KEY_ESCAPE}, back, 0, "clear the filter or the marks, or go back to Merge", NULL},
    {{KEY_RIGHT, 'l'}, open_folder, 0, "into the folder", NULL},
    {{KEY_LEFT, 'h', KEY_BACKSPACE}, go_up, 0, "up one folder", NULL},
    {{'r'}, bring_back, false, "bring back the steps that made the file", "recipe"},
    {{'L'}, open_as_lora, 0, "open the LoRA that a recipe makes, rather than its steps", NULL},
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
                                      .refresh = look_again,
                                      .awaits = awaits};

Panel *models_screen_new(App *app)
{
    ModelsScreen *screen = app_new_panel(app, &models_type, sizeof *screen);
    screen->asked = NO_PLACE;
    folder_init(&screen->folder, &screen->panel);
    return &screen->panel;
}

void models_screen_open(App *app, const char *folder)
{
    folder_open(&((ModelsScreen *)app->screens[SCREEN_MODELS])->folder, folder);
}

void models_screen_ask(App *app, Place place)
{
    set_filter(app->screens[SCREEN_MODELS], "");
    app_show(app, SCREEN_MODELS);
    ((ModelsScreen *)app->screens[SCREEN_MODELS])->asked = place;
}
