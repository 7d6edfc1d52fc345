/* Draws a composer's output and options. */
#include "base/path.h"
#include "base/text.h"
#include "model/lora/tag.h"
#include "ui/composer.h"

void composer_draw_output(const Composer *composer, Rect output, Rect options)
{
    char chosen[512] = "";
    for (size_t i = 0; i < composer->settings.count; i++) {
        const Setting *setting = &composer->settings.items[i];
        if (!equals_any(setting->option->name, composer->type->own_options))
            append(chosen, sizeof chosen, "%s%s%s%s", *chosen ? ", " : "", setting->option->name,
                   *setting->text ? " " : "",
                   setting->option->type == OPTION_MODEL && !tag_find(setting->text)
                       ? path_name(setting->text)
                       : setting->text);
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
