/* Draws the Merge screen. */
#include "ui/app.h"
#include "ui/merge/screen.h"
#include "ui/picks_view.h"

enum {
    HEAD_ROWS = 3,
    VERDICT_ROWS = 2,
    RULE_ROWS = 2,
    MIN_PANEL_ROWS = 9,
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

static void draw_outcome(const MergeScreen *screen, Rect area, bool roomy)
{
    const Verdict *verdict = &screen->composer.planner.latest;
    if (screen->preview.surveyor && (verdict->ok || !*verdict->text || roomy))
        preview_draw_result(&screen->preview, rect_take_top(&area, 1));
    verdict_draw(verdict, area, roomy);
}

/* Spare rows show a chart, and more of the plan. */
static void draw_panels(const MergeScreen *screen, Rect area)
{
    const Sliders *sliders = &screen->composer.base.sliders;
    bool side_by_side = area.width >= SIDE_BY_SIDE;
    rect_take_top(&area, 1);
    area.height -= side_by_side;
    Rect chart = side_by_side ? rect_take_left(&area, area.width * 11 / 20)
                              : rect_take_top(&area, area.height - VERDICT_ROWS - 2);
    if (screen->preview.known)
        preview_draw_chart(&screen->preview, sliders, chart);
    else
        curve_draw(chart, &sliders->blocks, sliders_curve(sliders, sliders->active)->values, 1,
                   curve_style(sliders->active), sliders->cursor);
    rect_take_top(&area, !side_by_side);
    draw_outcome(screen, area, side_by_side);
}

void merge_draw(Panel *panel, Rect area)
{
    MergeScreen *screen = (MergeScreen *)panel;
    Rect head = rect_take_top(&area, HEAD_ROWS);
    picks_draw(&panel->app->picks, rect_take_top(&head, 1), merge_method(screen)->inputs);
    draw_method(screen, rect_take_top(&head, 1));
    Rect output = rect_take_left(&head, head.width / 2);
    composer_draw_output(&screen->composer, output, head);

    int rows = slider_layout_rows(&screen->composer.base.sliders.blocks, area.width);
    bool spaced = blocks_unet_depth(screen->composer.base.sliders.blocks.family) &&
                  area.height >= 2 * rows + RULE_ROWS + ROOMY_PANEL_ROWS;
    int spare = area.height - RULE_ROWS - (spaced ? 2 * rows + 1 : rows);
    if (spare >= MIN_PANEL_ROWS)
        draw_panels(screen, rect_take_bottom(&area, LESSER(spare, 2 * ROOMY_PANEL_ROWS)));
    else
        draw_outcome(screen, rect_take_bottom(&area, VERDICT_ROWS), false);
    SliderExtras extras = {.legend = ""};
    if (screen->preview.surveyor)
        preview_fill_gauges(&screen->preview, &screen->composer.base.sliders, &extras);
    slider_panel_draw(&screen->composer.base, area, screen->preview.surveyor ? &extras : NULL);
}
