/* Quotes a recipe for a shell, and wraps it so that it can be pasted. */
#include "recipe/command_line.h"

#include "base/memory.h"
#include "base/path.h"
#include "base/text.h"
#include "base/unicode.h"
#include "recipe/sweep.h"

#include <stdlib.h>
#include <string.h>

#define PLAIN "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=.,/:@%"

enum {
    MAX_WIDTH = 1000,
    LONGEST_SPELLING = 12
};

typedef struct {
    Lines *lines;
    size_t width;
    char line[MAX_WIDTH + LONGEST_SPELLING];
} LineWriter;

static void break_line(LineWriter *writer)
{
    lines_add(writer->lines, "%s\\", writer->line);
    writer->line[0] = '\0';
}

/* A backslash continues a line only outside quotes, so they are closed around it. A control character is
 * spelt out in bash's $'...'. */
static void add_word(LineWriter *writer, const char *word)
{
    const char *quote = *word && !word[strspn(word, PLAIN)] ? "" : "'";
    size_t used = strlen(writer->line), length = strlen(word) + 2 * strlen(quote);
    append(writer->line, sizeof writer->line, "%s", used ? " " : "");
    if (used && used + length + 3 > writer->width &&
        (length + 3 <= writer->width || used + LONGEST_SPELLING > writer->width))
        break_line(writer);
    append(writer->line, sizeof writer->line, "%s", quote);
    for (const char *next = word; *word; word = next) {
        char spelling[LONGEST_SPELLING] = "";
        bool safe = unicode_is_safe(utf8_next(&next));
        next = safe ? next : word + 1;
        if (!safe)
            append(spelling, sizeof spelling, "'$'\\x%02x''", (unsigned char)*word);
        else if (*word == '\'')
            append(spelling, sizeof spelling, "'\\''");
        else
            append(spelling, sizeof spelling, "%.*s", (int)(next - word), word);
        if (strlen(writer->line) + strlen(spelling) + strlen(quote) + 2 > writer->width) {
            append(writer->line, sizeof writer->line, "%s", quote);
            break_line(writer);
            append(writer->line, sizeof writer->line, "%s", quote);
        }
        append(writer->line, sizeof writer->line, "%s", spelling);
    }
    append(writer->line, sizeof writer->line, "%s", quote);
}

static void add_setting(LineWriter *writer, const Option *option, const char *text)
{
    char flag[48] = "";
    append(flag, sizeof flag, option->letter ? "-%s" : "--%s",
           option->letter ? (char[]){option->letter, '\0'} : option->name);
    add_word(writer, flag);
    if (option->type != OPTION_FLAG)
        add_word(writer, text);
}

/* `files` are the outputs of the `count` steps before this one. */
static const char *input_word(const char *text, char *const *files, size_t count)
{
    size_t step;
    return step_is_referenced(text, count, &step) ? files[step] : text;
}

/* As the last command counts it, for which the steps that stand for files are those files. */
static size_t number_in_last_command(const Recipe *recipe, size_t index)
{
    Recipe copy;
    recipe_copy(&copy, recipe);
    for (size_t i = 0; i < copy.step_count; i++)
        if (*copy.steps[i].stands_for.text)
            settings_free(&copy.steps[i].settings);
    size_t order[MAX_STEPS], count = recipe_order(&copy, order), number = 1;
    for (size_t i = 0; i + 1 < count && order[i] != index; i++)
        number += !*copy.steps[order[i]].stands_for.text;
    recipe_free(&copy);
    return number;
}

/* The last command has all the sweeps, so that it can name all the outputs. */
static void add_earlier_sweeps(LineWriter *writer, const Recipe *recipe)
{
    for (size_t i = 0; i < recipe->step_count; i++) {
        const char *text;
        for (size_t n = 0; (text = settings_nth(&recipe->steps[i].settings, "sweep", n)); n++) {
            char *word = xasprintf(SWEEP_STEP "%zu:%s", number_in_last_command(recipe, i), text);
            add_setting(writer, sweep_options, word);
            free(word);
        }
    }
}

static void add_command(LineWriter *writer, const Recipe *recipe, size_t index, char *const *files)
{
    RecipeStep step = recipe_step_at(recipe, index);
    const Settings *settings = &step.settings;
    bool last = index == recipe->step_count;
    append(writer->line, sizeof writer->line, "sdbench %s", step.operation->name);
    for (size_t i = 0; i < settings->operands.count; i++)
        add_word(writer, input_word(settings->operands.items[i], files, index));
    if (last)
        add_earlier_sweeps(writer, recipe);
    for (size_t i = 0; i < settings->count; i++) {
        const Option *option = settings->items[i].option;
        const char *text = settings->items[i].text;
        /* Each of a repeated option's values holds a place, and a stored default must not get at a file that
         * is made again. */
        bool needless = option->default_value && strcmp(option->default_value, text) == 0 &&
                        option->type != OPTION_WEIGHTS && settings_count(settings, option->name) == 1 &&
                        !(*step.stands_for.text && strcmp(option->name, "dtype") == 0);
        if (!needless && (last || option->flags & OPTION_STORED))
            add_setting(writer, option, option->type == OPTION_MODEL ? input_word(text, files, index) : text);
    }
    for (size_t i = 0; !last && i < recipe->settings.count; i++)
        if (equals_any(recipe->settings.items[i].option->name, LIST("allow", "parents")))
            add_setting(writer, recipe->settings.items[i].option, recipe->settings.items[i].text);
}

/* A step that stands for a file has to be written, to be rounded as that was. */
static char *name_step(const Recipe *recipe, const RecipeStep *step, size_t number)
{
    const char *output = settings_nth(&recipe->settings, "output", 0);
    bool is_gguf = step->label && ends_with_any_case(step->label, GGUF_EXTENSION);
    char ending[48] = "";
    append(ending, sizeof ending, "-step%zu%s", number,
           !*step->stands_for.text ? ".json"
           : is_gguf               ? GGUF_EXTENSION
                                   : SAFETENSORS_EXTENSION);
    char *bare = path_without_slash(output ? output : "chain"), *name = path_with_extension(bare, ending);
    free(bare);
    return name;
}

static void add_commands(const Recipe *recipe, size_t width, Lines *lines)
{
    LineWriter writer = {.lines = lines, .width = MIN(width, MAX_WIDTH)};
    size_t order[MAX_STEPS], count = recipe_order(recipe, order);
    char *files[MAX_STEPS] = {0};
    for (size_t i = 0; i + 1 < count; i++) {
        files[order[i]] = name_step(recipe, &recipe->steps[order[i]], i + 1);
        add_command(&writer, recipe, order[i], files);
        add_word(&writer, "-o");
        add_word(&writer, files[order[i]]);
        if (strlen(writer.line) + strlen(" &&") > writer.width)
            break_line(&writer);
        lines_add(lines, "%s &&", writer.line);
        writer.line[0] = '\0';
    }
    add_command(&writer, recipe, recipe->step_count, files);
    lines_add(lines, "%s", writer.line);
    for (size_t i = 0; i < recipe->step_count; i++)
        free(files[i]);
}

void command_line_of(const Recipe *recipe, size_t width, Lines *lines)
{
    Recipe copy;
    recipe_copy(&copy, recipe);
    for (size_t i = 0; i < copy.step_count; i++)
        if (settings_given(&copy.steps[i].settings, "sweep"))
            recipe_step_changed(&copy, i);
    add_commands(&copy, width, lines);
    recipe_free(&copy);
}
