/* Draws the Merge screen. */
#include "base/path.h"
#include "base/text.h"
#include "ui/app.h"
#include "ui/merge/screen.h"
#include "ui/picks_view.h"

enum {
    HEAD_ROWS = 3,
    VERDICT_ROWS = 2,
    RULE_ROWS = 2,
    MIN_PANEL_ROWS = 8,
    ROOMY_PANEL_ROWS = 12,
    SIDE_BY_SIDE = 120
};

static void draw_method(const MergeScreen *screen, Rect row)
{
    Pen pen = pen_at(row, 0);
    pen_put(&pen, STYLE_ACCENT, " m ");
    pen_put(&pen, STYLE_BOLD, "%s", merge_method(screen)->choice.name);
    pen_put(&pen, STYLE_PLAIN, "  %s", merge_formula(merge_method(screen)));
    if (text_columns(merge_method(screen)->purpose) + 2 <= pen.end - pen.x)
        pen_put(&pen, STYLE_DIM, "  %s", merge_method(screen)->purpose);
}

static void draw_output(const MergeScreen *screen, Rect row)
{
    char options[512] = "";
    for (size_t i = 0; i < screen->settings.count; i++) {
        const Setting *setting = &screen->settings.items[i];
        if (!equals_any(setting->option->name, merge_own_options))
            append(options, sizeof options, "%s%s%s%s", *options ? ", " : "", setting->option->name,
                   *setting->text ? " " : "",
                   setting->option->type == OPTION_MODEL ? path_name(setting->text) : setting->text);
    }
    Pen pen = pen_at(rect_take_left(&row, row.width / 2), 0);
    const char *path = screen->next_output ? screen->next_output : "", *name = path_name(path);
    char folder[4096] = "";
    append(folder, sizeof folder, "%.*s", (int)(name - path), path);
    pen_put(&pen, STYLE_ACCENT, " o ");
    pen_name(&pen, STYLE_DIM, pen.end - pen.x - text_columns(name), folder);
    pen_name(&pen, STYLE_BOLD, pen.end - pen.x, name);

    pen = pen_at(row, 0);
    pen_put(&pen, STYLE_ACCENT, " e ");
    pen_put(&pen, *options ? STYLE_BOLD : STYLE_DIM, "%s", *options ? options : "default options");
}

static void draw_verdict(const Verdict *verdict, Rect area, bool roomy)
{
    area = rect_inset(area, 1, 0);
    char line[sizeof verdict->text + 16] = "";
    append(line, sizeof line, "%-8s %s",
           verdict->ok      ? "ready"
           : verdict->known ? "refused"
                            : "",
           verdict->text);
    Rect first = area;
    first.height -= verdict->warnings.count && !roomy;
    if (verdict->known)
        rect_take_top(
            &area, LESSER(draw_labelled(first, 0, verdict->ok ? STYLE_GOOD : STYLE_BAD, line), first.height));
    else
        draw_wrapped(area, 0, STYLE_WARNING, verdict->text);

    for (size_t i = 0; i < verdict->warnings.count; i++) {
        line[0] = '\0';
        append(line, sizeof line, "%-8s ", "warning");
        if (!roomy && verdict->warnings.count > 1)
            append(line, sizeof line, "(v shows all %zu) ", verdict->warnings.count);
        append(line, sizeof line, "%s", verdict->warnings.items[i]);
        rect_take_top(&area, draw_labelled(area, 0, STYLE_WARNING, line));
    }
    for (size_t i = 0; roomy && i < verdict->brief.count; i++)
        rect_take_top(&area, draw_labelled(area, 0, STYLE_PLAIN, verdict->brief.items[i]));
}

/* Spare rows show the curve, and more of the plan. */
static void draw_panels(const MergeScreen *screen, Rect area)
{
    const Sliders *sliders = &screen->base.sliders;
    bool side_by_side = area.width >= SIDE_BY_SIDE;
    rect_take_top(&area, 1);
    area.height -= side_by_side;
    Rect chart = side_by_side ? rect_take_left(&area, area.width * 11 / 20)
                              : rect_take_top(&area, area.height - VERDICT_ROWS - 1);
    curve_draw(chart, &sliders->blocks, sliders_curve(sliders, sliders->active)->values,
               curve_style(sliders->active), sliders->cursor);
    rect_take_top(&area, !side_by_side);
    draw_verdict(&screen->planner.latest, area, side_by_side);
}

void merge_draw(Panel *panel, Rect area)
{
    MergeScreen *screen = (MergeScreen *)panel;
    Rect head = rect_take_top(&area, HEAD_ROWS);
    picks_draw(&panel->app->picks, rect_take_top(&head, 1), merge_method(screen)->inputs);
    draw_method(screen, rect_take_top(&head, 1));
    draw_output(screen, head);

    int rows = slider_layout_rows(&screen->base.sliders.blocks, area.width);
    bool spaced = blocks_unet_depth(screen->base.sliders.blocks.family) &&
                  area.height >= 2 * rows + RULE_ROWS + ROOMY_PANEL_ROWS;
    int spare = area.height - RULE_ROWS - (spaced ? 2 * rows + 1 : rows);
    if (spare >= MIN_PANEL_ROWS)
        draw_panels(screen, rect_take_bottom(&area, LESSER(spare, 2 * ROOMY_PANEL_ROWS)));
    else
        draw_verdict(&screen->planner.latest, rect_take_bottom(&area, VERDICT_ROWS), false);
    slider_panel_draw(&screen->base, area);
}
