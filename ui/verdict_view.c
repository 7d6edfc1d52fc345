/* Shows a verdict. */
#include "base/text.h"
#include "ui/dialogs.h"
#include "ui/verdict.h"

void verdict_draw(const Verdict *verdict, Rect area, bool roomy)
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

void verdict_show(Panel *panel, const Verdict *verdict)
{
    Lines lines = {0};
    if (!verdict->ok)
        lines_add(&lines, "%-8s %s", "refused", verdict->text);
    for (size_t i = 0; i < verdict->warnings.count; i++)
        lines_add(&lines, "%-8s %s", "warning", verdict->warnings.items[i]);
    lines_extend(&lines, &verdict->report);
    pager_open(panel, "Plan", lines, true);
}
