/* File size and error against rank, and the resize that is chosen from them. */
#include "base/path.h"
#include "ops/rewrite/outlook.h"
#include "ui/lora/screen.h"
#include "ui/output_name.h"
#include "ui/plot.h"

#include <curses.h>
#include <stdlib.h>

/* The cursor starts at the lowest rank with no more error than this, or else at about half the size. */
#define MODEST_ERROR 0.1

typedef struct {
    Panel panel;
    LoraScreen *screen;
    Outlook outlook;
    unsigned version_seen;
    int rank; /* 0 until there is an outlook */
    Rect plots;
} ResizeDialog;

static void refresh_outlook(ResizeDialog *dialog)
{
    Subject *subject = dialog->screen->subject;
    if (!subject_measure(subject, 0) || dialog->version_seen == subject->version)
        return;
    dialog->version_seen = subject->version;
    Dtype dtype = output_dtype(&dialog->screen->composer.settings, DTYPE_F64);
    Outlook *outlook = &dialog->outlook;
    outlook_of(outlook, subject->inspection.model.lora, &subject->inspection.strength,
               dtype == DTYPE_F64 ? 0 : dtype_size(dtype));
    if (!dialog->rank && !outlook->unknown)
        for (dialog->rank = 1;
             dialog->rank < outlook->count && outlook->errors[dialog->rank - 1] > MODEST_ERROR &&
             outlook->bytes[dialog->rank] < 0.55 * (double)subject->inspection.model.file.size;)
            dialog->rank++;
}

static void go_to(ResizeDialog *dialog, int rank)
{
    dialog->rank = CLAMP(rank, 1, dialog->outlook.count);
}

static void step(Panel *panel, int by)
{
    go_to((ResizeDialog *)panel, GREATER(((ResizeDialog *)panel)->rank, 1) + by);
}

static void leap(Panel *panel, int up)
{
    int rank = ((ResizeDialog *)panel)->rank, power = 1;
    while (up ? power <= rank : 2 * power < rank)
        power *= 2;
    go_to((ResizeDialog *)panel, power);
}

static void mouse(Panel *panel, Mouse event)
{
    ResizeDialog *dialog = (ResizeDialog *)panel;
    if (dialog->outlook.count && rect_contains(dialog->plots, event.x, event.y))
        go_to(dialog, plot_index_at(dialog->plots, dialog->outlook.count, event.x) + 1);
}

/* To be freed. */
static char *output_path(const ResizeDialog *dialog, const Settings *settings)
{
    char ending[32] = "";
    append(ending, sizeof ending, "-rank%d" SAFETENSORS_EXTENSION, GREATER(dialog->rank, 1));
    char *wanted = path_with_extension(dialog->screen->subject->path, ending);
    char *path = wanted ? output_name_for(wanted, settings, dialog->panel.app) : NULL;
    free(wanted);
    return path;
}

static bool compose(Panel *panel, Recipe *recipe, Error *error)
{
    const ResizeDialog *dialog = (ResizeDialog *)panel;
    *recipe = recipe_for(&resize_operation);
    Settings *settings = &recipe->settings;
    char *output = output_path(dialog, settings);
    bool ok = (dialog->outlook.count || fail(error, "there is no rank to choose yet")) &&
              (output || fail_memory(error)) &&
              settings_add_operand(settings, dialog->screen->subject->path, error) &&
              settings_set(settings, "output", output, error) &&
              settings_set(settings, "rank", format_exact(GREATER(dialog->rank, 1)).text, error);
    for (const char *const *name = LIST("dtype", "device", "threads", "no-sync", "exec"); ok && *name;
         name++) {
        const char *value = settings_nth(&dialog->screen->composer.settings, *name, 0);
        ok = !value || settings_set(settings, *name, value, error);
    }
    free(output);
    return ok;
}

static void run(Panel *panel, int unused)
{
    if (launch_queue(panel))
        app_close_dialog(panel, unused);
}

static Label format_bytes(double bytes)
{
    return format_size((uint64_t)bytes);
}

static void draw_remark(const ResizeDialog *dialog, Rect row)
{
    Subject *subject = dialog->screen->subject;
    Pen pen = pen_at(row, 0);
    size_t unknown = dialog->outlook.unknown;
    if (unknown) {
        pen_put(&pen, STYLE_WARNING, "the error leaves out %zu module%s%s", unknown, PLURAL(unknown),
                subject_find_spectra(subject) ? ", whose singular values are being found"
                                              : " that cannot be measured");
        return;
    }
    char ending[32] = "";
    append(ending, sizeof ending, "-rank%d", dialog->rank);
    char *name = path_with_extension(path_name(subject->path), ending);
    pen_put(&pen, STYLE_DIM, "%s now; r writes ", format_size(subject->inspection.model.file.size).text);
    pen_name(&pen, STYLE_PLAIN, pen.end - pen.x, name ? name : "");
    free(name);
}

static void draw(Panel *panel, Rect area)
{
    ResizeDialog *dialog = (ResizeDialog *)panel;
    const Subject *subject = dialog->screen->subject;
    const Outlook *outlook = &dialog->outlook;
    refresh_outlook(dialog);
    Rect inside = draw_box(area, 137, 32, "Resize");
    if (!outlook->count) {
        draw_wrapped(inside, 0, STYLE_DIM,
                     subject_measure(subject, 0) ? "It has no module with a rank."
                     : subject->problem          ? subject->problem
                                                 : "Measuring the modules...");
        return;
    }
    draw_remark(dialog, rect_take_bottom(&inside, 1));
    Rect axis = rect_take_bottom(&inside, 1);
    dialog->plots = inside;
    Plot plot = {"error", outlook->errors, outlook->count, GREATER(dialog->rank, 1) - 1, plot_format_percent};
    plot_draw(rect_take_top(&inside, (inside.height + 1) / 2), &plot);
    plot = (Plot){"file size", outlook->bytes, plot.count, plot.cursor, format_bytes};
    plot_draw(inside, &plot);
    char here[32] = "";
    append(here, sizeof here, "rank %d", plot.cursor + 1);
    plot_draw_axis(axis, &plot, "1", here, format_exact(plot.count).text);
}

static const Binding keys[] = {
    {{KEY_LEFT, 'h'}, step, -1, "a lower or higher rank", "rank"},
    {{KEY_RIGHT, 'l'}, step, 1, NULL, NULL},
    {{KEY_DOWN, 'j'}, leap, false, "the next power of two", "power of two"},
    {{KEY_UP, 'k'}, leap, true, NULL, NULL},
    {{'r', '\n'}, run, 0, "queue the resize; the sliders do not apply", "resize"},
    {{'C'}, launch_show_command, 0, "show it as a command line", NULL},
    {{KEY_ESCAPE, 'q', 'z'}, app_close_dialog, 0, "close", "close"},
    {{'?'}, app_show_help, 0, "help", "help"},
    {.run = NULL},
};

static const PanelType resize_type = {
    .title = "Resize", .keys = keys, .draw = draw, .mouse = mouse, .compose = compose};

void resize_dialog_open(LoraScreen *screen)
{
    ResizeDialog *dialog = app_open_dialog(screen->composer.base.panel.app, &resize_type, sizeof *dialog);
    if (dialog)
        dialog->screen = screen;
}
