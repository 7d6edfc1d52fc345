#include "cli/shell_words.h"

#include "base/text.h"
#include "cli/print.h"

#include <stdlib.h>
#include <string.h>

#define SPECIAL_IN_DOUBLE_QUOTES "\\\"$`"
#define SPECIAL_UNQUOTED SPECIAL_IN_DOUBLE_QUOTES " !#&'()*:;<=>?@[]^{|}~"

char shell_words_split(const char *line, size_t length, Lines *words)
{
    char *word = malloc(length + 1), quote = 0;
    size_t used = 0;
    for (size_t i = 0, start = 0; word && i < length; i++) {
        char c = line[i];
        if (c == '\\' && quote != '\'') {
            if (++i < length && quote && !strchr(SPECIAL_IN_DOUBLE_QUOTES, line[i]))
                word[used++] = c;
            if (i < length)
                word[used++] = line[i];
        } else if (quote ? c == quote : c == '\'' || c == '"') {
            quote = (char)(quote ? 0 : c);
        } else if (quote || !strchr(" \t\n", c)) {
            word[used++] = c;
        } else {
            if (i > start)
                lines_add(words, "%.*s", (int)used, word);
            start = i + 1;
            used = 0;
        }
    }
    if (word)
        lines_add(words, "%.*s", (int)used, word);
    free(word);
    return quote;
}

void shell_words_print(const char *text, char quote)
{
    const char *escaped = !quote ? SPECIAL_UNQUOTED : quote == '"' ? SPECIAL_IN_DOUBLE_QUOTES : "";
    const char *only_outside = !quote ? "" : quote == '"' ? "!" : "'";
    char line[1024] = "";
    for (; *text; text++) {
        if (strchr(only_outside, *text))
            append(line, sizeof line, "%c\\%c%c", quote, *text, quote);
        else
            append(line, sizeof line, "%s%c", strchr(escaped, *text) ? "\\" : "", *text);
    }
    /* Readline takes a quote at the start for the one that is open, and one at the end for its closing. */
    const char mark[] = {quote, '\0'};
    print_line(stdout, "%s%s%s", starts_with(line, mark) ? mark : "", line,
               ends_with(line, mark) ? mark : "");
}
