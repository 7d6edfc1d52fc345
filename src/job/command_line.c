#include "job/command_line.h"

#include "base/text.h"
#include "base/unicode.h"

#include <string.h>

#define PLAIN "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=.,/:@%"

enum {
    MAX_WIDTH = 1000,
    LONGEST_PIECE = 12
};

typedef struct {
    Lines *lines;
    size_t width;
    char line[MAX_WIDTH + LONGEST_PIECE];
} Writer;

static void break_line(Writer *writer)
{
    lines_add(writer->lines, "%s\\", writer->line);
    writer->line[0] = '\0';
}

/* A backslash continues a line only outside quotes, so they are closed around it. A control character is
 * spelt out in bash's $'...'. */
static void add_word(Writer *writer, const char *word)
{
    const char *quote = *word && !word[strspn(word, PLAIN)] ? "" : "'";
    size_t used = strlen(writer->line), length = strlen(word) + 2 * strlen(quote);
    append(writer->line, sizeof writer->line, "%s", used ? " " : "");
    if (used && used + length + 3 > writer->width &&
        (length + 3 <= writer->width || used + LONGEST_PIECE > writer->width))
        break_line(writer);
    append(writer->line, sizeof writer->line, "%s", quote);
    for (const char *next = word; *word; word = next) {
        char piece[LONGEST_PIECE] = "";
        bool safe = unicode_is_safe(utf8_next(&next));
        next = safe ? next : word + 1;
        if (!safe)
            append(piece, sizeof piece, "'$'\\x%02x''", (unsigned char)*word);
        else if (*word == '\'')
            append(piece, sizeof piece, "'\\''");
        else
            append(piece, sizeof piece, "%.*s", (int)(next - word), word);
        if (strlen(writer->line) + strlen(piece) + strlen(quote) + 2 > writer->width) {
            append(writer->line, sizeof writer->line, "%s", quote);
            break_line(writer);
            append(writer->line, sizeof writer->line, "%s", quote);
        }
        append(writer->line, sizeof writer->line, "%s", piece);
    }
    append(writer->line, sizeof writer->line, "%s", quote);
}

void command_line_of(const Recipe *recipe, size_t width, Lines *lines)
{
    Writer writer = {.lines = lines, .width = LESSER(width, MAX_WIDTH)};
    const Settings *settings = &recipe->settings;
    append(writer.line, sizeof writer.line, "sdbench %s", recipe->operation->name);
    for (size_t i = 0; i < settings->operands.count; i++)
        add_word(&writer, settings->operands.items[i]);
    for (const Setting *setting = settings->items; setting < settings->items + settings->count; setting++) {
        const Option *option = setting->option;
        if (option->fallback && strcmp(option->fallback, setting->text) == 0 &&
            option->type != OPTION_WEIGHTS)
            continue;
        char flag[48] = "";
        append(flag, sizeof flag, option->letter ? "-%s" : "--%s",
               option->letter ? (char[]){option->letter, '\0'} : option->name);
        add_word(&writer, flag);
        if (option->type != OPTION_FLAG)
            add_word(&writer, setting->text);
    }
    lines_add(lines, "%s", writer.line);
}
