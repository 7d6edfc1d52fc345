/* Draws a composer's output, options and verdict. */
#include "base/path.h"
#include "base/text.h"
#include "ui/composer.h"

void composer_draw_output(const Composer *composer, Rect output, Rect options)
{
    char chosen[512] = "";
    for (size_t i = 0; i < composer->settings.count; i++) {
        const Setting *setting = &composer->settings.items[i];
        if (!equals_any(setting->option->name, composer->type->own_options))
            append(chosen, sizeof chosen, "%s%s%s%s", *chosen ? ", " : "", setting->option->name,
                   *setting->text ? " " : "",
                   setting->option->type == OPTION_MODEL ? path_name(setting->text) : setting->text);
    }
    Pen pen = pen_at(output, 0);
    const char *path = composer->next_output ? composer->next_output : "", *name = path_name(path);
    char folder[4096] = "";
    append(folder, sizeof folder, "%.*s", (int)(name - path), path);
    pen_put(&pen, STYLE_ACCENT, " o ");
    pen_name(&pen, STYLE_DIM, pen.end - pen.x - text_columns(name), folder);
    pen_name(&pen, STYLE_BOLD, pen.end - pen.x, name);

    pen = pen_at(options, 0);
    pen_put(&pen, STYLE_ACCENT, " e ");
    pen_put(&pen, *chosen ? STYLE_BOLD : STYLE_DIM, "%s", *chosen ? chosen : "default options");
}

void composer_draw_verdict(const Composer *composer, Rect area, bool roomy)
{
    const Verdict *verdict = &composer->planner.latest;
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
