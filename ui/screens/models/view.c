/* Draws the Models screen. */
#include "ui/screens/models/internal.h"

#include "base/path.h"
#include "base/text.h"
#include "ui/core/app.h"
#include "ui/screens/common/step_view.h"

#include <stdlib.h>
#include <string.h>

enum {
    SLOT_COLUMNS = 5,
    MIN_FAMILY_COLUMNS = 12,
    NOTE_COLUMNS_SPARED = 8,
    DTYPE_COLUMNS = 7,
    SIZE_COLUMNS = 8,
    DATE_COLUMNS = 18,
    WIDE = 110
};

static void draw_slots(Pen *pen, const ModelsScreen *screen, const FolderItem *item)
{
    const StepList *list = &screen->panel.app->steps.list;
    char letters[16] = "";
    char *path = path_join(screen->folder.listing.path, item->name);
    for (size_t slot = 0; step_kind(&list->items[list->selected]) == STEP_MERGE && slot < MERGE_SLOTS;
         slot++) {
        const char *picked = step_list_file(list, slot);
        if (picked && strcmp(picked, path) == 0)
            append(letters, sizeof letters, "%c", 'A' + (int)slot);
    }
    bool marked = lines_contain(&screen->marked, path);
    free(path);
    if (marked)
        pen_cell(pen, STYLE_WARNING, -SLOT_COLUMNS, "%s◆ ", letters);
    else if (item->summary.problem)
        pen_cell(pen, STYLE_BAD, -SLOT_COLUMNS, "! ");
    else
        pen_cell(pen, STYLE_ACCENT, -SLOT_COLUMNS, "%s ", letters);
}

static void draw_item(Pen *pen, const ModelsScreen *screen, const FolderItem *item, int name_columns,
                      int family_columns, bool wide)
{
    const FileSummary *summary = &item->summary;
    draw_slots(pen, screen, item);
    int after = pen->x + name_columns;
    pen_name(pen, item->is_folder ? STYLE_FOLDER : STYLE_PLAIN, name_columns - 2, item->name);
    if (item->is_folder)
        pen_put(pen, STYLE_FOLDER, "/");
    if (!item->is_model)
        return;
    pen->x = after;
    if (summary->problem) {
        pen_put(pen, STYLE_BAD, "%s", summary->problem);
        return;
    }
    pen_cell(pen,
             summary->kind == KIND_CHECKPOINT ? STYLE_ACCENT
             : summary->kind == KIND_LORA     ? STYLE_BETA
                                              : STYLE_DIM,
             family_columns, "%s", item->summarised ? summary->label : "…");
    pen_cell(pen, STYLE_PLAIN, DTYPE_COLUMNS, "%s",
             item->summarised && !summary->is_text ? summary->type.text : "");
    uint64_t size = summary->size ? summary->size : item->size;
    pen_cell(pen, STYLE_PLAIN, -SIZE_COLUMNS, "%s", size || item->summarised ? format_size(size).text : "");
    if (wide)
        pen_cell(pen, STYLE_DIM, -DATE_COLUMNS, "%s", format_time((double)item->modified.tv_sec).text);
    pen_put(pen, summary->warning_count ? STYLE_WARNING : STYLE_DIM, "  %s%s",
            summary->warning_count ? "(!) " : "", summary->notes);
}

static void draw_list(ModelsScreen *screen, Rect area)
{
    const Listing *listing = &screen->folder.listing;
    bool wide = area.width >= WIDE;
    int longest = MAX(24, (int)listing->longest_name + 3);
    int family_columns = MIN_FAMILY_COLUMNS;
    for (size_t i = 0; i < listing->count; i++)
        if (listing->items[i].summarised)
            family_columns = MAX(family_columns, (int)strlen(listing->items[i].summary.label) + 1);
    family_columns = MIN(family_columns, area.width / 3);
    /* Long labels take their room from the notes first. */
    int fixed = SLOT_COLUMNS + MAX(MIN_FAMILY_COLUMNS, family_columns - NOTE_COLUMNS_SPARED) + DTYPE_COLUMNS +
                SIZE_COLUMNS + (wide ? DATE_COLUMNS + 30 : 17);
    int name_columns = MIN(longest, area.width - fixed);

    Pen pen = pen_at(rect_take_top(&area, 1), 0);
    pen_put(&pen, STYLE_DIM, "%*s%-*s%-*s%-*s%*s%-*s  notes", SLOT_COLUMNS, "", name_columns, "name",
            family_columns, "family", DTYPE_COLUMNS, "dtype", SIZE_COLUMNS, "size", wide ? DATE_COLUMNS : 0,
            wide ? "  modified" : "");
    int end = list_place(&screen->list, area);
    for (int i = screen->list.top; i < end; i++) {
        pen = pen_for_item(area, i - screen->list.top, i == screen->list.cursor);
        draw_item(&pen, screen, &listing->items[screen->shown[i]], name_columns, family_columns, wide);
    }

    pen = pen_at(rect_inset(area, SLOT_COLUMNS, 0), screen->list.count + 1);
    if (listing->problem)
        pen_put(&pen, STYLE_BAD, "Cannot read this folder: %s", strerror(listing->problem));
    else if (*screen->filter && !screen->list.count)
        pen_put(&pen, STYLE_DIM, "No name matches. Esc clears the filter.");
    else if (listing->count && !listing->items[listing->count - 1].is_model)
        pen_put(&pen, STYLE_DIM, "No models here. g goes to a path; `sdbench demo` makes some.");
}

static void put_request(Pen *pen, const ModelsScreen *screen)
{
    if (screen->asked == NO_PLACE)
        return;
    PlaceRule rule = step_editor_place(&screen->panel.app->steps, screen->asked);
    if (rule.many)
        pen_put(pen, STYLE_WARNING, "Pick %s: Space marks, Enter takes them  ", rule.name);
    else
        pen_put(pen, STYLE_WARNING, "Pick %s with Enter%s  ", rule.name,
                step_editor_count_earlier(&screen->panel.app->steps, screen->asked) ? ", or a step with s"
                                                                                    : "");
}

static void draw_heading(const ModelsScreen *screen, Rect row)
{
    const Folder *folder = &screen->folder;
    char right[320] = "";
    if (folder_is_listing(folder))
        append(right, sizeof right, "reading…  ");
    if (screen->marked.count)
        append(right, sizeof right, "%zu marked%s  ", screen->marked.count,
               screen->asked == NO_PLACE ? ": n makes a step" : "");
    if (*screen->filter)
        append(right, sizeof right, "filter: %s  ", screen->filter);
    append(right, sizeof right, "%d/%d", screen->list.count ? screen->list.cursor + 1 : 0,
           screen->list.count);
    Pen pen = pen_at(rect_inset(row, 1, 0), 0);
    put_request(&pen, screen);
    int columns = MIN(text_columns(right) + 2, row.width / 2);
    pen_name(&pen, STYLE_BOLD, pen.end - pen.x - columns, folder->listing.path ? folder->listing.path : "");
    pen_cell(&pen, *screen->filter ? STYLE_WARNING : STYLE_DIM, pen.x - pen.end, "%s", right);
}

static void draw_details(const FolderItem *item, Rect area)
{
    draw_rule(rect_take_top(&area, 1), 0, item && item->is_model ? item->name : NULL);
    area = rect_inset(area, 1, 0);
    if (item && item->summary.problem)
        draw_wrapped(area, 0, STYLE_BAD, item->summary.problem);
    for (size_t i = 0; item && i < item->summary.details.count; i++) {
        Style style = i < item->summary.warning_count ? STYLE_WARNING : STYLE_PLAIN;
        rect_take_top(&area, draw_labelled(area, 0, style, item->summary.details.items[i]));
    }
}

void models_draw(Panel *panel, Rect area)
{
    ModelsScreen *screen = (ModelsScreen *)panel;
    const StepList *list = &panel->app->steps.list;
    char title[64] = "";
    append(title, sizeof title, "above: the inputs of step %zu of %zu", list->selected + 1, list->count);
    step_view_draw_inputs(&panel->app->steps, rect_take_top(&area, 1), true, NULL);
    draw_rule(rect_take_top(&area, 1), 0, list->count > 1 ? title : NULL);
    Rect heading = rect_take_top(&area, 1);
    Rect details = rect_take_bottom(&area, area.height / 3);
    draw_list(screen, area);
    draw_heading(screen, heading);
    draw_details(models_selected(screen), details);
}
