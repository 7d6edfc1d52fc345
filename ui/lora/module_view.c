/* Draws a module: its row in a table, and the plot of its singular values. */
#include "model/lora/keys.h"
#include "ui/lora/screen.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum {
    BLOCK_COLUMNS = 7,
    TYPE_COLUMNS = 6,
    RANK_COLUMNS = 5,
    NUMBER_COLUMNS = 7,
    AXIS_COLUMNS = 7,
    WIDEST_BAR = 8
};

static Label number(double value, bool partial)
{
    Label label = {""};
    append(label.text, sizeof label.text, "%s%s", partial && !isnan(value) ? "~" : "",
           isnan(value) ? "-" : format_compact(value).text);
    return label;
}

/* The block's column tells how a name starts, so a long one keeps its end. */
static void draw_name(Pen *pen, const LoraModule *module)
{
    const char *name;
    lora_prefix_find(module->name, &name);
    if (module->spelling != SPELLING_INDEXED || !module->target) {
        pen_tail(pen, module->problem ? STYLE_BAD : STYLE_PLAIN, name);
        return;
    }
    /* A number says nothing, so the layer that it stands for follows. */
    pen_put(pen, module->problem ? STYLE_BAD : STYLE_PLAIN, "%-8s ", name);
    const char *inner = strstr(module->target, "blocks.0."), *layer = strstr(module->target, "self_attn.");
    layer = layer   ? layer + strlen("self_attn.")
            : inner ? inner + strlen("blocks.0.")
                    : strchr(strchr(module->target, '.') + 1, '.') + 1;
    pen_put(pen, STYLE_DIM, "%.*s", (int)(strrchr(layer, '.') - layer), layer);
}

void module_draw_row(Pen *pen, const LoraScreen *screen, int index)
{
    if (index < 0) {
        pen_put(pen, STYLE_DIM, " %-*s%-*s%*s%*s", BLOCK_COLUMNS - 1, "block", TYPE_COLUMNS, "type",
                RANK_COLUMNS, "rank", NUMBER_COLUMNS, "alpha");
        pen_cell(pen, STYLE_DIM, -NUMBER_COLUMNS, "‖Δ‖");
        pen_put(pen, STYLE_DIM, "%*s  module", NUMBER_COLUMNS, "after");
        return;
    }
    const Lora *lora = screen->subject->inspection.model.lora;
    const LoraModule *module = &lora->modules[index];
    const Measure *measure = subject_measure(screen->subject, (size_t)index);
    double norm = measure ? measure->norm : NAN;
    pen_cell(pen, STYLE_ACCENT, BLOCK_COLUMNS, " %s",
             module->block == NO_BLOCK ? "-" : lora->blocks.items[module->block].name);
    pen_cell(pen, lora_is_understood(module) ? STYLE_PLAIN : STYLE_WARNING, TYPE_COLUMNS, "%s",
             lora_type_label(module));
    pen_cell(pen, STYLE_PLAIN, -RANK_COLUMNS, module->rank ? "%" PRIu64 : "-", module->rank);
    pen_cell(pen, STYLE_PLAIN, -NUMBER_COLUMNS, isnan(module->alpha) ? "-" : "%.3g", module->alpha);
    pen_cell(pen, STYLE_PLAIN, -NUMBER_COLUMNS, "%s", number(norm, lora_needs_base(module)).text);
    pen_cell(pen, STYLE_GOOD, -NUMBER_COLUMNS, "%s",
             number(norm * fabs(lora_screen_factor(screen, module)), lora_needs_base(module)).text);
    pen->x += 2;
    draw_name(pen, module);
}

/* How many of the largest values hold this share of the squared norm. */
static size_t count_holding(const Measure *measure, double share)
{
    size_t count = 0;
    for (double sum = 0; count < measure->spectrum_count && sum < share * measure->norm * measure->norm;
         count++)
        sum += measure->spectrum[count] * measure->spectrum[count];
    return count;
}

static void draw_plot(Rect area, const Measure *measure)
{
    Rect scale = rect_take_left(&area, AXIS_COLUMNS), axis = rect_take_bottom(&area, 1);
    Pen pen = pen_at(scale, area.height - 1);
    pen_cell(&pen, STYLE_DIM, -AXIS_COLUMNS, "0 ");
    pen = pen_at(scale, 0);
    pen_cell(&pen, STYLE_DIM, -AXIS_COLUMNS, "%s ", format_compact(measure->spectrum[0]).text);

    size_t count = measure->spectrum_count, leading = count_holding(measure, 0.9);
    int bars = (int)LESSER(count, (size_t)GREATER(area.width, 1)),
        pitch = CLAMP(area.width / bars, 1, WIDEST_BAR);
    pen = pen_at(axis, 0);
    for (int bar = 0; bar < bars; bar++) {
        size_t index = (size_t)bar * count / (size_t)bars;
        draw_bar((Rect){area.x + bar * pitch, area.y, GREATER(pitch - 1, 1), area.height},
                 index < leading ? STYLE_ACCENT : STYLE_DIM, measure->spectrum[index] / measure->spectrum[0]);
        if (bar % (pitch >= 4 ? 1 : 8) == 0 &&
            pen.end - (area.x + bar * pitch) >= LESSER(pitch, 4) + (pitch < 4) * 3) {
            pen.x = area.x + bar * pitch;
            pen_put(&pen, STYLE_DIM, "%zu", index + 1);
        }
    }
}

static void draw_facts(Rect area, const LoraModule *module, const Measure *measure)
{
    Pen pen = pen_at(area, 0);
    uint64_t row;
    char place[96] = "";
    if (module->rows)
        append(place, sizeof place, " · %" PRIu64 "×%" PRIu64, module->rows, module->columns);
    if (lora_first_row(module, &row))
        append(place, sizeof place, " from row %" PRIu64, row);
    pen_put(&pen, STYLE_DIM, "changes ");
    pen.end -= text_columns(place);
    pen_tail(&pen, STYLE_PLAIN, module->target ? module->target : "a layer that is not known");
    pen.end += text_columns(place);
    pen_put(&pen, STYLE_DIM, "%s", place);

    pen = pen_at(area, 1);
    if (measure && measure->spectrum && measure->norm > 0) {
        pen_put(&pen, STYLE_DIM, "%zu singular value%s%s; ", measure->spectrum_count,
                PLURAL(measure->spectrum_count), lora_needs_base(module) ? " without the base model" : "");
        pen_put(&pen, STYLE_ACCENT, "%zu for 90%%", count_holding(measure, 0.9));
        pen_put(&pen, STYLE_DIM, " of the energy, %zu for 99%%", count_holding(measure, 0.99));
    }
}

void module_draw_spectrum(Rect area, const LoraScreen *screen, size_t index, bool awaited)
{
    const Subject *subject = screen->subject;
    const LoraModule *module = &subject->inspection.model.lora->modules[index];
    const Measure *measure = subject_measure(subject, index);
    draw_rule(rect_take_top(&area, 1), 0, module->name);
    area = rect_inset(area, 1, 0);
    draw_facts(rect_take_top(&area, 2), module, measure);
    if (measure && measure->spectrum && measure->spectrum[0] > 0) {
        draw_plot(area, measure);
        return;
    }
    const char *reason = module->problem                 ? module->problem
                         : awaited                       ? NULL
                         : !measure || measure->norm > 0 ? subject->problem
                         : measure->norm == 0            ? "its change to the weight is zero"
                                                         : outcome_remark(measure->outcome);
    char text[1024] = "";
    if (awaited || (!measure && !reason))
        append(text, sizeof text, "measuring…");
    else
        append(text, sizeof text, "No singular values: %s.", reason ? reason : outcome_remark(TOO_LARGE));
    draw_wrapped(area, 0, STYLE_WARNING, text);
}
