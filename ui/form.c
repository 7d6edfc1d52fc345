#include "base/path.h"
#include "base/text.h"
#include "ui/app.h"
#include "ui/dialogs.h"
#include "ui/list.h"

#include <stdlib.h>

enum {
    MAX_FIELDS = 48,
    NAME_COLUMNS = 14,
    VALUE_COLUMNS = 18
};

typedef struct {
    Panel panel;
    Panel *owner;
    Settings *settings;
    void (*changed)(Panel *owner);
    const Option *fields[MAX_FIELDS];
    List list;
} Form;

static void move_cursor(Panel *panel, int motion)
{
    list_move(&((Form *)panel)->list, (Motion)motion);
}

static void reset(Panel *panel, int unused)
{
    (void)unused;
    Form *form = (Form *)panel;
    settings_unset(form->settings, form->fields[form->list.cursor]->name);
    form->changed(form->owner);
}

static bool set(Panel *panel, int field, const char *text, Error *error)
{
    Form *form = (Form *)panel;
    const Option *option = form->fields[field];
    char *value = option->type == OPTION_MODEL ? path_expand_home(text) : NULL;
    bool ok = true;
    if (*text || option->type == OPTION_FLAG)
        ok = settings_set(form->settings, option->name, value ? value : text, error);
    else if (!(option->flags & OPTION_REPEATED))
        settings_unset(form->settings, option->name);
    free(value);
    form->changed(form->owner);
    return ok;
}

static const char *next_choice(const Settings *settings, const Option *option, int step)
{
    int count = 0, current = 0;
    for (; option_choice(option, (size_t)count); count++)
        if (option_choice(option, (size_t)count) == settings_choice(settings, option->name))
            current = count;
    return option_choice(option, (size_t)((current + step + count) % GREATER(count, 1)))->name;
}

static void cycle(Panel *panel, int step)
{
    Form *form = (Form *)panel;
    const Option *option = form->fields[form->list.cursor];
    Error error;
    if (option->type == OPTION_FLAG && settings_given(form->settings, option->name))
        reset(panel, 0);
    else if ((option->type == OPTION_FLAG || option->choices) &&
             !set(panel, form->list.cursor, option->choices ? next_choice(form->settings, option, step) : "",
                  &error))
        app_complain(panel->app, &error);
}

static void edit(Panel *panel, int unused)
{
    (void)unused;
    Form *form = (Form *)panel;
    const Option *option = form->fields[form->list.cursor];
    if (option->type == OPTION_FLAG || option->type == OPTION_CHOICE) {
        cycle(panel, 1);
        return;
    }
    bool repeated = option->flags & OPTION_REPEATED;
    prompt_open(panel, &(Question){.label = option->name,
                                   .text = repeated ? NULL : settings_nth(form->settings, option->name, 0),
                                   .hint = repeated ? option->value_name : option->help,
                                   .path = option->type == OPTION_MODEL,
                                   .argument = form->list.cursor,
                                   .accept = set});
}

static void mouse(Panel *panel, Mouse event)
{
    if (list_mouse(&((Form *)panel)->list, event))
        edit(panel, 0);
}

static void draw_field(Pen *pen, const Settings *settings, const Option *option)
{
    bool given = settings_given(settings, option->name);
    char value[512] = "";
    const char *text;
    for (size_t i = 0; (text = settings_nth(settings, option->name, i)); i++)
        append(value, sizeof value, "%s%s", i ? ", " : "", option->type == OPTION_FLAG ? "yes" : text);
    if (!given)
        append(value, sizeof value, "%s",
               option->type == OPTION_FLAG ? "no"
               : option->fallback          ? option->fallback
                                           : "none");
    pen_cell(pen, STYLE_BOLD, NAME_COLUMNS, " %s", option->name);
    int after = pen->x + VALUE_COLUMNS;
    pen_name(pen, given ? STYLE_ACCENT : STYLE_PLAIN, VALUE_COLUMNS - 1, value);
    pen->x = after;
    pen_put(pen, STYLE_DIM, "%s", option->help);
}

static void draw(Panel *panel, Rect area)
{
    Form *form = (Form *)panel;
    Rect inside = draw_box(area, 80, form->list.count + 2, "Options");
    int end = list_place(&form->list, inside);
    for (int i = form->list.top; i < end; i++) {
        Pen pen = pen_for_item(inside, i - form->list.top, i == form->list.cursor);
        draw_field(&pen, form->settings, form->fields[i]);
    }
}

static const Binding keys[] = {
    {{'\n', ' '}, edit, 0, "change", "change"},
    {{KEY_LEFT, 'h'}, cycle, -1, "choose", "choose"},
    {{KEY_RIGHT, 'l'}, cycle, 1, NULL, NULL},
    {{KEY_DC, KEY_BACKSPACE}, reset, 0, "default", "default"},
    {{KEY_ESCAPE, 'q'}, app_close_dialog, 0, "close", "close"},
    MOTION_BINDINGS(move_cursor, 'k', 'j'),
    {.run = NULL},
};

static const PanelType form_type = {.keys = keys, .draw = draw, .mouse = mouse};

void form_open(Panel *owner, Settings *settings, const char *const *hidden, void (*changed)(Panel *owner))
{
    Form *form = app_open_dialog(owner->app, &form_type, sizeof *form);
    if (!form)
        return;
    form->owner = owner;
    form->settings = settings;
    form->changed = changed;
    const Option *option;
    for (size_t i = 0; form->list.count < MAX_FIELDS && (option = option_at(settings->tables, i)); i++)
        if (!(option->flags & OPTION_SCRIPTS_ONLY) && !equals_any(option->name, hidden))
            form->fields[form->list.count++] = option;
}
